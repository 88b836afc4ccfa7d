#include "scenario.h"

const struct scenario hang_scenarios[] = {{NULL, NULL, false}};
