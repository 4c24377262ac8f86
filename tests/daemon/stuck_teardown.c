// Preloaded into the daemon: no pipeline stops while the file that STUCK_WHILE names exists.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { GST_STATE_NULL = 1 };

int gst_element_set_state(void *element, int state) {
  char thread[16] = "";
  prctl(PR_GET_NAME, thread);
  while (state == GST_STATE_NULL && strcmp(thread, "ingest") == 0 &&
         access(getenv("STUCK_WHILE"), F_OK) == 0) {
    usleep(50000);
  }
  int (*next)(void *, int) = dlsym(RTLD_NEXT, "gst_element_set_state");
  return next(element, state);
}
