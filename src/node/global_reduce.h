/* The first stage of a method over a whole model, as fast as this machine allows. Any thread. */
#ifndef ROUNDEL_NODE_GLOBAL_REDUCE_H
#define ROUNDEL_NODE_GLOBAL_REDUCE_H

#include "policy/method.h"

/* Gives the bytes of method_reduce. Other threads may call `sink`, one at a time. */
enum status global_reduce(const struct aggregation *round, const struct sink *sink,
                          struct error *err);

#endif
