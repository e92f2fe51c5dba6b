// The reference plug-in for the CPU: a thread for each block.

#include <pthread.h>
#include <stdio.h>

#include "reference.h"

typedef struct Worker {
  const gpuwire_settings* settings;
  uint32_t index;
  uint32_t read;
  uint8_t digest;  // Of the bytes read, so that they are.
  pthread_t thread;
} Worker;

typedef struct State {
  const gpuwire_settings* settings;
  uint32_t started;
  Worker workers[];
} State;

static void receive(Worker* worker, const gpuwire_queue* queue, gpuwire_stats* stats) {
  uint8_t digest = 0;
  for (gpuwire_burst* burst; (burst = gpuwire_take(worker->settings, queue)) != NULL;) {
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < burst->count; ++i) {
      const gpuwire_packet packet = burst->packets[i];
      const uint32_t read = packet.size < worker->read ? packet.size : worker->read;
      for (uint32_t at = 0; at < read; ++at) digest ^= packet.data[at];
      bytes += packet.size;
    }
    gpuwire_count(stats, burst->count, bytes);
    gpuwire_return(burst, 0);
  }
  worker->digest = digest;
}

static void send(const Worker* worker, const gpuwire_queue* queue, gpuwire_stats* stats) {
  for (gpuwire_burst* burst; (burst = gpuwire_take(worker->settings, queue)) != NULL;) {
    for (uint32_t i = 0; i < burst->count; ++i) {
      memcpy(burst->buffers + (size_t)i * burst->stride, queue->sample, queue->sample_size);
      burst->sizes[i] = queue->sample_size;
    }
    gpuwire_count(stats, burst->count, (uint64_t)burst->count * queue->sample_size);
    gpuwire_return(burst, burst->count);
  }
}

static void* work(void* argument) {
  Worker* const worker = argument;
  const gpuwire_settings* const settings = worker->settings;
  gpuwire_stats* const stats = &settings->stats[worker->index];
  const uint32_t queues = settings->rx_count + settings->tx_count;
  if (queues == 0) {
    while (gpuwire_stopped(settings) == 0) gpuwire_count(stats, 1, 0);
  } else if (worker->index % queues < settings->rx_count) {
    receive(worker, settings->rx[worker->index % queues], stats);
  } else {
    send(worker, settings->tx[worker->index % queues - settings->rx_count], stats);
  }
  return NULL;
}

static int init(const gpuwire_settings* settings, void** made) {
  uint32_t read = 0;
  const int refusal = check_settings(settings, &read);
  if (refusal != 0) return refusal;
  State* const state = calloc(1, sizeof(State) + settings->blocks * sizeof(Worker));
  if (state == NULL) return gpuwire_fail(settings, 4, "out of memory");
  state->settings = settings;
  for (uint32_t i = 0; i < settings->blocks; ++i)
    state->workers[i] = (Worker){.settings = settings, .index = i, .read = read};
  *made = state;
  return 0;
}

static int device_query(void* state, gpuwire_device_info* info) {
  (void)state;
  info->max_threads_per_block = 1;
  snprintf(info->name, sizeof info->name, "the CPU");
  return 0;
}

static int start(void* opaque) {
  State* const state = opaque;
  for (; state->started < state->settings->blocks; ++state->started) {
    Worker* const worker = &state->workers[state->started];
    const int error = pthread_create(&worker->thread, NULL, work, worker);
    if (error != 0) return gpuwire_fail(state->settings, error, "cannot start a thread");
  }
  return 0;
}

static int synchronize(void* opaque) {
  State* const state = opaque;
  while (state->started > 0) pthread_join(state->workers[--state->started].thread, NULL);
  return 0;
}

static int shutdown(void* state) {
  synchronize(state);  // After a failed start. The stop flag is up by now.
  free(state);
  return 0;
}

const gpuwire_plugin* gpuwire_plugin_entry(void) {
  static const gpuwire_plugin plugin = {.abi_version = GPUWIRE_PLUGIN_ABI,
                                        .struct_size = sizeof plugin,
                                        .name = "cpu",
                                        .workloads = kWorkloads,
                                        .workload_count = sizeof kWorkloads / sizeof kWorkloads[0],
                                        .runs_on = GPUWIRE_ON_CPU,
                                        .init = init,
                                        .device_query = device_query,
                                        .start = start,
                                        .synchronize = synchronize,
                                        .shutdown = shutdown};
  return &plugin;
}
