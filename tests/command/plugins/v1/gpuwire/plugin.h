// Version 1 of the plug-in ABI, as released. Never change this copy.

#ifndef GPUWIRE_PLUGIN_H
#define GPUWIRE_PLUGIN_H

// The interface of a benchmark plug-in, in C99. A plug-in links nothing of gpuwire.
//
// A struct that starts with struct_size may grow at its end: read a later member only if
// struct_size reaches it. The others never change. So a plug-in loads in every later release.

#include <sched.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GPUWIRE_PLUGIN_ABI 1

// A packet's bytes: a frame, a UDP payload, or a payload that was cut short.
enum { GPUWIRE_ETHERNET, GPUWIRE_UDP_PAYLOAD, GPUWIRE_DAMAGED };

typedef struct gpuwire_packet {
  const uint8_t* data;
  uint32_t size;
  uint32_t framing;
} gpuwire_packet;

// An entry of a queue's ring: packets that have arrived, or buffers to fill and send.
typedef struct gpuwire_burst {
  uint64_t offered;               // The host stores the burst's ticket + 1 here, after the rest.
  uint32_t count;                 // Of packets, or of buffers.
  uint32_t stride;                // Sending: from each buffer to the next.
  const gpuwire_packet* packets;  // Receiving.
  uint8_t* buffers;               // Sending.
  uint32_t* sizes;                // Sending: the plug-in stores each packet's here.
  uint32_t max_packet_size;       // Sending.
  uint32_t filled;                // Sending: the plug-in stores how many buffers it used.
  uint64_t reserved;
  uint64_t returned;  // The plug-in stores `offered` here, after the rest.
} gpuwire_burst;

// A ring of bursts, which any number of blocks or threads may share. All that it points to can be
// used where the plug-in runs: by kernels, or by the CPU.
typedef struct gpuwire_queue {
  uint32_t struct_size;
  uint32_t ring_size;   // A power of two.
  gpuwire_burst* ring;  // Ticket t is at t % ring_size.
  uint64_t* tickets;    // The next to take.
  // Sending: the first packet of the config's bench_tx section for this queue, or null. It starts
  // at a multiple of 16, and can be read up to the next.
  const uint8_t* sample;
  uint32_t sample_size;
  uint32_t reserved;
} gpuwire_queue;

// One block's or thread's totals since `start`. Store them as you go: they are read meanwhile, and
// are all that is left after a crash.
typedef struct gpuwire_stats {
  uint64_t jobs_processed;
  uint64_t bytes_processed;
  uint64_t reserved[6];
} gpuwire_stats;

typedef struct gpuwire_param {
  const char* key;
  const char* value;
} gpuwire_param;

// It lasts until `shutdown` returns. A kernel can take it by value, and use all but the text.
typedef struct gpuwire_settings {
  uint32_t struct_size;
  int32_t gpu;  // The CUDA device, or -1 for a plug-in on the CPU.
  const char* workload;
  uint32_t blocks;  // On the CPU, threads.
  uint32_t threads_per_block;
  const uint32_t* stop;  // Nonzero once the work must end.
  uint64_t longest_ns;   // A kernel ends by itself this long after it began, stop or no stop.
  gpuwire_stats* stats;  // One for each block.
  const gpuwire_param* params;
  const gpuwire_queue* const* rx;
  const gpuwire_queue* const* tx;
  uint32_t param_count;
  uint32_t rx_count;
  uint32_t tx_count;
  uint32_t message_size;
  char* message;  // A call that fails may say why here.
} gpuwire_settings;

// The host zeroes it and sets struct_size. A limit of 0 is none.
typedef struct gpuwire_device_info {
  uint32_t struct_size;
  uint32_t max_blocks;
  uint32_t max_threads_per_block;
  char name[116];
} gpuwire_device_info;

enum { GPUWIRE_RECEIVES = 1, GPUWIRE_SENDS = 2 };

typedef struct gpuwire_workload {
  const char* name;
  const char* description;
  uint64_t queues;  // Those that it needs: GPUWIRE_RECEIVES, GPUWIRE_SENDS, both or 0.
} gpuwire_workload;

enum { GPUWIRE_ON_CPU, GPUWIRE_ON_GPU };

// The calls come in this order, on one thread, and return 0 or a code of the plug-in's own. The
// whole series runs for the workload "nop", and then again for the one chosen.
typedef struct gpuwire_plugin {
  uint32_t abi_version;  // GPUWIRE_PLUGIN_ABI. It is the first member in every version.
  uint32_t struct_size;
  const char* name;
  const gpuwire_workload* workloads;  // With "nop", which only counts jobs until the stop flag.
  uint32_t workload_count;
  uint32_t runs_on;
  int (*init)(const gpuwire_settings* settings, void** state);
  int (*device_query)(void* state, gpuwire_device_info* info);
  int (*start)(void* state);        // Launches the work, and returns at once.
  int (*synchronize)(void* state);  // Returns when the work has ended. Only if `start` succeeded.
  int (*shutdown)(void* state);     // Only if `init` succeeded.
} gpuwire_plugin;

// The one function that a plug-in exports.
__attribute__((visibility("default"))) const gpuwire_plugin* gpuwire_plugin_entry(void);

// Helpers for host code. Kernels have gpuwire/device/plugin.cuh.

// The value of the last --param with this key, or `otherwise`.
static inline const char* gpuwire_param_or(const gpuwire_settings* settings, const char* key,
                                           const char* otherwise) {
  for (uint32_t i = 0; i < settings->param_count; ++i) {
    if (strcmp(settings->params[i].key, key) == 0) otherwise = settings->params[i].value;
  }
  return otherwise;
}

// Leaves `text` as the reason, and returns `code`.
static inline int gpuwire_fail(const gpuwire_settings* settings, int code, const char* text) {
  settings->message[0] = '\0';
  strncat(settings->message, text, settings->message_size - 1);
  return code;
}

static inline uint32_t gpuwire_stopped(const gpuwire_settings* settings) {
  return __atomic_load_n(settings->stop, __ATOMIC_RELAXED);
}

static inline void gpuwire_count(gpuwire_stats* stats, uint64_t jobs, uint64_t bytes) {
  __atomic_store_n(&stats->jobs_processed, stats->jobs_processed + jobs, __ATOMIC_RELAXED);
  __atomic_store_n(&stats->bytes_processed, stats->bytes_processed + bytes, __ATOMIC_RELAXED);
}

// Waits for the queue's next burst. Null once the stop flag is up.
static inline gpuwire_burst* gpuwire_take(const gpuwire_settings* settings,
                                          const gpuwire_queue* queue) {
  const uint64_t ticket = __atomic_fetch_add(queue->tickets, 1, __ATOMIC_RELAXED);
  gpuwire_burst* const burst = &queue->ring[ticket & (queue->ring_size - 1)];
  for (; gpuwire_stopped(settings) == 0; sched_yield()) {
    // Pairs with the host's store, which publishes the burst.
    if (__atomic_load_n(&burst->offered, __ATOMIC_ACQUIRE) == ticket + 1) return burst;
  }
  return NULL;  // NOLINT(modernize-use-nullptr)
}

// Frees a received burst, or sends the first `filled` buffers.
static inline void gpuwire_return(gpuwire_burst* burst, uint32_t filled) {
  burst->filled = filled;
  // Pairs with the host's load, after which it reuses or sends the buffers.
  __atomic_store_n(&burst->returned, burst->offered, __ATOMIC_RELEASE);
}

#ifdef __cplusplus
}
#endif

#endif
