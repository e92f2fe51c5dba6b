#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>

#include "gpuwire/gpuwire.h"

#define SKIP_WITHOUT_GPU() \
  if (gpuwire::gpu_count() == 0) GTEST_SKIP() << "this machine has no usable GPU"

namespace gpuwire::test {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

/// For what must happen; far longer than it should ever take.
constexpr auto kPatience = 20s;

/// "layer: message advice" of the Error that `action` throws.
template <class Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return std::string(to_string(error.layer())) + ": " + error.what() + " " + error.advice();
  }
  return "no error";
}

}  // namespace gpuwire::test
