// A C program that leaks known amounts.

#include "functions.h"

SITE round_of_work(void) {
    use_functions();
    STAY;
}
