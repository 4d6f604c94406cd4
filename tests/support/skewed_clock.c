// Preloaded, it adds to the wall clock the seconds in the file $CLOCK_SKEW_FILE, which may change at any time.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static volatile int64_t *skew;
static int (*real_clock)(clockid_t, struct timespec *);

__attribute__((constructor)) static void load(void) {
    real_clock = dlsym(RTLD_NEXT, "clock_gettime");
    int file = open(getenv("CLOCK_SKEW_FILE"), O_RDONLY);
    skew = mmap(NULL, sizeof *skew, PROT_READ, MAP_SHARED, file, 0);
    close(file);
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    if (!real_clock) load();
    int status = real_clock(clock, now);
    if (clock == CLOCK_REALTIME) now->tv_sec += *skew;
    return status;
}
