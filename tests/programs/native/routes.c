// A library that calls back by one of three routes. It is built without frame pointers and tail calls.

#include <pthread.h>

typedef void (*callback)(int route);

#define STEP __attribute__((noipa)) static void

STEP by_road(int route, callback arrive) {
    arrive(route);
}

STEP by_rail(int route, callback arrive) {
    arrive(route);
}

STEP by_sea(int route, callback arrive) {
    by_road(route, arrive);
}

__attribute__((noipa)) void travel(int route, callback arrive) {
    static void (*const routes[])(int, callback) = {by_road, by_rail, by_sea};
    routes[route % 3](route, arrive);
}

struct journey {
    int route;
    callback arrive;
};

static void *set_out(void *argument) {
    struct journey *journey = argument;
    travel(journey->route, journey->arrive);
    return NULL;
}

void travel_on_thread(int route, callback arrive) {
    struct journey journey = {route, arrive};
    pthread_t thread;
    if (pthread_create(&thread, NULL, set_out, &journey) == 0)
        pthread_join(thread, NULL);
}
