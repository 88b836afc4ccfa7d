#include "scenario.h"

const struct scenario timing_scenarios[] = {{NULL, NULL, false}};
