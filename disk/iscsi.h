/* iSCSI LUNs, through libiscsi. */
#pragma once

#include "disk/open.h"

int iscsi_device_open(struct loop *loop, const char *url, const struct device_options *options,
                      struct device **device);
