// A plug-in that goes wrong to order. FAULT in the environment spoils its loading or its table.
// --param CALL=HOW spoils a call of the workload "work", or with --param smoke=1 of "nop".

#define _DEFAULT_SOURCE

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "gpuwire/plugin.h"

static const gpuwire_settings* settings;

static void crash(void) {
  const struct rlimit no_core = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  signal(SIGSEGV, SIG_DFL);
  raise(SIGSEGV);
}

static int is(const char* text, const char* wanted) {
  return text != NULL && strcmp(text, wanted) == 0;
}

static const char* order_for(const char* call) {
  const int spoils_nop = is(gpuwire_param_or(settings, "smoke", NULL), "1");
  return is(settings->workload, "nop") == spoils_nop ? gpuwire_param_or(settings, call, NULL)
                                                     : NULL;
}

static int misbehave(const char* call) {
  const char* const how = order_for(call);
  if (how != NULL) printf("last words of %d in %s", (int)getpid(), call);
  if (is(how, "crash")) crash();
  if (is(how, "exit")) exit(0);
  if (is(how, "freeze")) raise(SIGSTOP);
  if (is(how, "fork")) {
    const pid_t helper = fork();
    if (helper != 0) printf("; helper %d;", (int)helper);
  }
  // Not for ever, in case the supervisor fails its test.
  if (is(how, "hang") || is(how, "fork")) {
    sleep(120);
    _exit(0);
  }
  return is(how, "fail") ? gpuwire_fail(settings, 42, "as ordered") : 0;
}

static int init(const gpuwire_settings* given, void** state) {
  (void)state;
  settings = given;
  return misbehave("init");
}

static int device_query(void* state, gpuwire_device_info* info) {
  (void)state;
  info->max_blocks = 3;
  return misbehave("device_query");
}

static int start(void* state) {
  (void)state;
  return misbehave("start");
}

static int synchronize(void* state) {
  (void)state;
  const char* const how = order_for("synchronize");
  if (!is(how, "idle")) gpuwire_count(settings->stats, 7, 700);
  if (is(how, "leave")) return 0;
  if (is(how, "oversize")) {
    gpuwire_burst* const burst = gpuwire_take(settings, settings->tx[0]);
    burst->sizes[0] = burst->max_packet_size + 1;
    gpuwire_return(burst, 1);
  }
  const int code = misbehave("synchronize");
  while (code == 0 && gpuwire_stopped(settings) == 0) usleep(1000);
  return code;
}

static int shutdown(void* state) {
  (void)state;
  return misbehave("shutdown");
}

__attribute__((constructor)) static void on_load(void) {
  if (is(getenv("FAULT"), "crash")) crash();
}

#ifdef CALLS_ELSEWHERE
const gpuwire_plugin* defined_elsewhere(void);
#endif

const gpuwire_plugin* gpuwire_plugin_entry(void) {
#ifdef CALLS_ELSEWHERE
  defined_elsewhere();
#endif
  static const gpuwire_workload workloads[] = {
      {"work", NULL, 0}, {"send", NULL, GPUWIRE_SENDS}, {"nop", NULL, 0}};
  // With room behind it, as the table of a later release would have.
  static gpuwire_plugin tables[2];
  const char* const fault = getenv("FAULT");
  tables[0] = (gpuwire_plugin){is(fault, "abi") ? 7 : GPUWIRE_PLUGIN_ABI,
                               is(fault, "short") ? 16 : sizeof tables,
                               "faulty",
                               workloads,
                               is(fault, "no-nop") ? 2 : 3,
                               GPUWIRE_ON_CPU,
                               init,
                               device_query,
                               is(fault, "no-start") ? NULL : start,
                               synchronize,
                               shutdown};
  return is(fault, "no-table") ? NULL : tables;
}
