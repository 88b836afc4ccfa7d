#include "baselines.h"

struct baselines find_baselines(const struct sim *sim)
{
    (void)sim;
    return (struct baselines){-1, -1};
}
