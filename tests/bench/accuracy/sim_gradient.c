#include "scenario.h"

const struct scenario gradient_scenarios[] = {{NULL, NULL, false}};
