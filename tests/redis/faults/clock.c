/* Preloaded into a server, this shifts its wall clock by the seconds in the file $CLOCK_OFFSET. */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

/* The type in <sys/time.h>, whose declaration of gettimeofday differs between C libraries. */
struct moment {
    time_t seconds;
    long micros;
};

static const volatile int32_t *offset;

__attribute__((constructor)) static void map_offset(void) {
    void *page = mmap(0, sizeof *offset, PROT_READ, MAP_SHARED, open(getenv("CLOCK_OFFSET"), O_RDONLY), 0);
    if (page == MAP_FAILED) abort();
    offset = page;
}

int gettimeofday(struct moment *moment, void *zone) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (moment) *moment = (struct moment){now.tv_sec + (offset ? *offset : 0), now.tv_nsec / 1000};
    return 0;
}

time_t time(time_t *seconds) {
    struct moment now;
    gettimeofday(&now, 0);
    if (seconds) *seconds = now.seconds;
    return now.seconds;
}
