// Preloaded, this lets a test move the system clock and freeze the disk under the state folder.
// The file in CLOCK_OFFSET_FILE is a symbolic link whose target is the offset in seconds, and the
// disk is frozen for as long as the file in FREEZE_FILE exists. With `-evidence` added to its name,
// only the evidence is. With WRITES_BEFORE_KILL, the process is killed after that many of SQLite's writes.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define REAL(name) \
    static typeof(name) *real; \
    if (!real) real = dlsym(RTLD_NEXT, #name)

int clock_gettime(clockid_t clock, struct timespec *time) {
    REAL(clock_gettime);
    int result = real(clock, time), error = errno;
    char offset[32] = {0};
    if (clock == CLOCK_REALTIME && readlink(getenv("CLOCK_OFFSET_FILE"), offset, sizeof offset - 1) > 0) {
        time->tv_sec += atol(offset);
    }
    errno = error;
    return result;
}

static void wait_while_frozen(int file) {
    char link[64], path[4096] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/state/")) {
        char evidence_only[4096];
        snprintf(evidence_only, sizeof evidence_only, "%s-evidence", getenv("FREEZE_FILE"));
        while (access(getenv("FREEZE_FILE"), F_OK) == 0 ||
               (strstr(path, "/evidence/") && access(evidence_only, F_OK) == 0)) {
            usleep(20000);
        }
    }
}

ssize_t pread64(int file, void *bytes, size_t count, off64_t offset) {
    REAL(pread64);
    wait_while_frozen(file);
    return real(file, bytes, count, offset);
}

ssize_t pwrite64(int file, const void *bytes, size_t count, off64_t offset) {
    REAL(pwrite64);
    static _Atomic long writes;
    const char *limit = getenv("WRITES_BEFORE_KILL");
    if (limit && writes++ >= atol(limit)) {
        raise(SIGKILL);
    }
    wait_while_frozen(file);
    return real(file, bytes, count, offset);
}

int fsync(int file) {
    REAL(fsync);
    wait_while_frozen(file);
    return real(file);
}
