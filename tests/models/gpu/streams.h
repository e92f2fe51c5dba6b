#pragma once

// The model's CUDA streams. Work is deferred until the host waits for it, and then only what that
// wait depends on is sure to run. So work that lacks a wait runs too early, as it may on a GPU.
// GPUWIRE_MODEL_SEED chooses among the legal orders.

#include <cstdint>
#include <cstdlib>
#include <new>

#include "base/clock.h"
#include "gpuwire/memory.h"

namespace gpuwire::detail::model {

struct Stream;

/// The point that a stream reaches once it has run `count` operations.
struct StreamPoint {
  Stream* stream = nullptr;
  std::uint64_t count = 0;
};

struct Operation {
  virtual ~Operation() = default;
  virtual void run() {}

  // Tests count the calls of operator new, and CUDA makes none.
  static void* operator new(std::size_t size) { return std::malloc(size); }
  static void operator delete(void* memory) { std::free(memory); }

  StreamPoint waits_for;
  /// If set, it also waits until that word has `flag_value`, or until `flag_deadline`.
  const std::uint32_t* flag = nullptr;
  std::uint32_t flag_value = 0;
  TimePoint flag_deadline;
  /// The host learns of its end from memory rather than from CUDA, so it runs without being asked.
  bool is_polled = false;
  bool is_kernel = false;
  TimePoint queued;
  Operation* next = nullptr;
};

/// For each call of CUDA that needs a context. Without one, CUDA makes a context on GPU 0, which
/// need not be the GPU in use, so the model aborts.
void require_context();

/// Takes ownership.
void enqueue(CudaStream stream, Operation* operation);

template <class Function>
void defer(CudaStream stream, Function function, bool is_polled = false) {
  struct Call final : Operation {
    explicit Call(Function given) : body(std::move(given)) {}
    void run() override { body(); }
    Function body;
  };
  auto* const call = new Call(std::move(function));
  call->is_polled = is_polled;
  enqueue(stream, call);
}

void synchronize(CudaStream stream);
/// Runs all that can run, as cudaFree waits for the whole device.
void run_all();

}  // namespace gpuwire::detail::model
