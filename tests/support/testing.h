#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <thread>

#include "gpuwire/gpuwire.h"

#define SKIP_WITHOUT_GPU() \
  if (gpuwire::gpu_count() == 0) GTEST_SKIP() << "this machine has no usable GPU"

#define SKIP_WITHOUT_PROGRAM(name) \
  if (!is_installed(name)) GTEST_SKIP() << (name) << " is not installed"

#define SKIP_OUTSIDE_VM() \
  if (!is_in_vm()) GTEST_SKIP() << "it needs the VM of `make test-vm`"

namespace gpuwire::test {

#ifdef __SANITIZE_THREAD__
constexpr bool kIsThreadSanitized = true;
#else
constexpr bool kIsThreadSanitized = false;
#endif

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
constexpr bool kIsSanitized = true;
#else
constexpr bool kIsSanitized = false;
#endif

/// The VM has rxe0 on roce0 at 192.0.2.1, wired to rxe1 on roce1 at 192.0.2.2.
inline bool is_in_vm() {
  return std::getenv("SOFTROCE_VM") != nullptr;
}

using namespace std::chrono_literals;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

/// For what must happen; far longer than it should ever take.
constexpr auto kMaxWait = 20s;

/// "layer: message advice" of the Error that `action` throws.
template <class Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return std::string(to_string(error.layer())) + ": " + error.what() + " " + error.advice();
  }
  return "no error";
}

/// False if it has not come true after kMaxWait.
template <class Condition>
bool eventually(const Condition& condition) {
  const auto end = std::chrono::steady_clock::now() + kMaxWait;
  for (; !condition(); std::this_thread::sleep_for(1ms)) {
    if (std::chrono::steady_clock::now() > end) return false;
  }
  return true;
}

}  // namespace gpuwire::test
