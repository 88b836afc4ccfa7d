#include "scenario.h"

const struct scenario network_scenarios[] = {{NULL, NULL, false}};
