#include "protocols/registry.h"

#include <array>

namespace gpuwire::detail {

std::span<const Method* const> all_methods() {
#define GPUWIRE_LIST_METHOD(name) &name##_method(),
  static const std::array methods{GPUWIRE_GENERAL_METHODS(GPUWIRE_LIST_METHOD)
                                      GPUWIRE_PROTOCOLS(GPUWIRE_LIST_METHOD)};
#undef GPUWIRE_LIST_METHOD
  return methods;
}

}  // namespace gpuwire::detail
