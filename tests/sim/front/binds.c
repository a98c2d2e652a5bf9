/* Takes the place of daemon/kcache/binds.c, which would read this machine's mount tables. */
#include "daemon/kcache/binds.h"

struct binds {
    char unused;
};

struct binds *binds_create(struct loop *loop, dev_t dev)
{
    static struct binds none;

    return &none;
}

void binds_destroy(struct binds *binds)
{
}

bool binds_include(const struct binds *binds, uint64_t ino)
{
    return false;
}

uint64_t binds_age(const struct binds *binds)
{
    return 0;
}

void binds_refresh(struct binds *binds)
{
}
