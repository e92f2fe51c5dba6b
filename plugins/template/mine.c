// A plug-in to start from. It counts the received packets that are longer than --param bytes=N.

#include <stdio.h>
#include <stdlib.h>

#include "gpuwire/plugin.h"

typedef struct State {
  const gpuwire_settings* settings;
  unsigned long least_bytes;
} State;

static int init(const gpuwire_settings* settings, void** made) {
  if (settings->rx_count > 1) return gpuwire_fail(settings, 1, "it serves one receive queue");
  State* const state = malloc(sizeof(State));
  if (state == NULL) return gpuwire_fail(settings, 2, "out of memory");
  state->settings = settings;
  state->least_bytes = strtoul(gpuwire_param_or(settings, "bytes", "0"), NULL, 10);
  *made = state;
  return 0;
}

static int device_query(void* state, gpuwire_device_info* info) {
  (void)state;
  info->max_blocks = 1;
  snprintf(info->name, sizeof info->name, "one CPU thread");
  return 0;
}

// A kernel or threads would be launched here. A single thread's work can wait for `synchronize`.
static int start(void* state) {
  (void)state;
  return 0;
}

static int synchronize(void* opaque) {
  const State* const state = opaque;
  const gpuwire_settings* const settings = state->settings;
  if (strcmp(settings->workload, "nop") == 0) {
    while (gpuwire_stopped(settings) == 0) gpuwire_count(settings->stats, 1, 0);
    return 0;
  }
  for (gpuwire_burst* burst; (burst = gpuwire_take(settings, settings->rx[0])) != NULL;) {
    for (uint32_t i = 0; i < burst->count; ++i) {
      const gpuwire_packet* const packet = &burst->packets[i];
      if (packet->size > state->least_bytes) gpuwire_count(settings->stats, 1, packet->size);
    }
    gpuwire_return(burst, 0);
  }
  return 0;
}

static int shutdown(void* state) {
  free(state);
  return 0;
}

const gpuwire_plugin* gpuwire_plugin_entry(void) {
  static const gpuwire_workload workloads[] = {
      {"nop", "Counts turns of its loop", 0},
      {"longer-than", "Counts packets longer than --param bytes=N", GPUWIRE_RECEIVES}};
  static const gpuwire_plugin plugin = {.abi_version = GPUWIRE_PLUGIN_ABI,
                                        .struct_size = sizeof plugin,
                                        .name = "mine",
                                        .workloads = workloads,
                                        .workload_count = sizeof workloads / sizeof workloads[0],
                                        .runs_on = GPUWIRE_ON_CPU,
                                        .init = init,
                                        .device_query = device_query,
                                        .start = start,
                                        .synchronize = synchronize,
                                        .shutdown = shutdown};
  return &plugin;
}
