#pragma once

// What the two reference plug-ins share.

#include <stdlib.h>

#include "gpuwire/plugin.h"

static const gpuwire_workload kWorkloads[] = {
    {"nop", "Counts turns of its loop", 0},
    {"eth-recv", "Counts packets, and reads the first --param read=N bytes of each",
     GPUWIRE_RECEIVES},
    {"eth-send", "Sends copies of bench_tx's first packet", GPUWIRE_SENDS},
    {"eth-bidir", "Both at once", GPUWIRE_RECEIVES | GPUWIRE_SENDS}};

// Returns 0 and the parameter `read`, if the settings can be run. Each block serves one queue.
static inline int check_settings(const gpuwire_settings* settings, uint32_t* read) {
  for (uint32_t i = 0; i < settings->param_count; ++i) {
    if (strcmp(settings->params[i].key, "read") != 0)
      return gpuwire_fail(settings, 1, "its only parameter is read=BYTES");
  }
  const char* const text = gpuwire_param_or(settings, "read", "1");
  if (text[0] == '\0' || strlen(text) > 5 || text[strspn(text, "0123456789")] != '\0')
    return gpuwire_fail(settings, 1, "read is a number of bytes, up to 99999");
  *read = (uint32_t)atoi(text);
  if (settings->blocks < settings->rx_count + settings->tx_count)
    return gpuwire_fail(settings, 2, "it needs a block for each queue; raise --blocks");
  for (uint32_t i = 0; i < settings->tx_count; ++i) {
    if (settings->tx[i]->sample_size == 0)
      return gpuwire_fail(settings, 3, "it needs a bench_tx section for each send queue");
  }
  return 0;
}
