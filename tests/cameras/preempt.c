// Preloaded, this stalls rtspsrc just after it has freed its list of streams and before it forgets
// that list, as a busy machine may. A race of microseconds then lasts long enough to be met.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

void g_list_free(void *list) {
    void (*real)(void *) = dlsym(RTLD_NEXT, "g_list_free");
    real(list);
    Dl_info caller;
    if (list && dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "libgstrtsp.so")) {
        usleep(30000);
    }
}
