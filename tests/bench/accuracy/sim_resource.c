#include "scenario.h"

const struct scenario resource_scenarios[] = {{NULL, NULL, false}};
