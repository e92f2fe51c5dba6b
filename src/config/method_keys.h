#pragma once

// For a method's description, to read its keys from the YAML.

#include "config/fields.h"

namespace gpuwire {

// In this namespace so that detail::read finds them by their second argument.
void read_fields(detail::Fields& fields, BitField& field);
void read_fields(detail::Fields& fields, AxisField& part);
void read_fields(detail::Fields& fields, AxisConfig& axis);

}  // namespace gpuwire

namespace gpuwire::detail {

/// `Target` is a Ratio, or an optional one.
template <class Target>
void read_ratio(Fields& fields, std::string_view key, Target& target);

/// If `methods` has the key, this sets `method` and has read_own(fields, method) fill it. With no
/// keys of its own, the method has its defaults. Returns whether it has the key.
template <class Keys, class ReadOwn>
bool read_method_keys(Fields& methods, const char* key, std::optional<Keys>& method,
                      ReadOwn read_own) {
  const std::optional<Value> value = methods.take(key);
  if (!methods.has(key)) return false;
  const Value& parent = methods.value();
  Fields fields(value.value_or(
      Value(*parent.node().find(key), child_path(parent.path(), key), parent.context())));
  read_own(fields, method.emplace());
  fields.finish();
  return true;
}

}  // namespace gpuwire::detail
