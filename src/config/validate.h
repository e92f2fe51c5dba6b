#pragma once

#include <string>
#include <vector>

#include "base/text.h"
#include "config/derived.h"
#include "config/problems.h"

namespace gpuwire::detail {

void check_config(const Config& config, Problems& problems);
void check_flows(const InterfaceConfig& interface, const std::string& path, Problems& problems);
void check_stages(const Config& config, const InterfaceConfig& interface, const std::string& parent,
                  Problems& problems);
void check_types(const DataTypes& types, const Method& method, const std::string& path,
                 Problems& problems);
void check_region(const MemoryRegionConfig& region, const std::string& path, Problems& problems);
/// Returns the warnings. Throws Error.
std::vector<std::string> validate_manual_stage(const ReorderConfig& stage,
                                               const MemoryRegionConfig& output, MemoryKind source);

// Single checks. Each returns whether the value can be relied on.

bool check_range(std::uint64_t value, std::uint64_t least, std::uint64_t most,
                 const std::string& path, Problems& problems);
/// Warns of a placeholder.
bool check_filled(const std::string& text, const std::string& path, Problems& problems);
/// These allow an empty address.
bool check_mac(const std::string& text, const std::string& path, Problems& problems);
bool check_ipv4(const std::string& text, const std::string& path, Problems& problems);

/// The stage's method must be valid.
void check_send(const ReorderConfig& stage, const std::string& path, Problems& problems);

const QueueConfig* require_queue(const std::vector<QueueConfig>& queues, int id,
                                 const std::string& path, Problems& problems);

template <class Item>
const Item* require_named(const std::vector<Item>& items, const std::string& name,
                          const std::string& what, const std::string& path, Problems& problems) {
  if (const Item* item = find_by(items, &Item::name, name)) return item;
  std::vector<std::string> names(items.size());
  std::transform(items.begin(), items.end(), names.begin(), [](auto& item) { return item.name; });
  problems.error(path, "there is no " + what + " named '" + name + "'", suggest(name, names));
  return nullptr;
}

/// Reports each item whose `member`, called `key`, repeats an earlier item's.
template <class Item, class Member>
void check_unique(const std::vector<Item>& items, Member Item::* member, const std::string& list,
                  const std::string& key, Problems& problems) {
  std::map<Member, std::size_t> first;
  for (std::size_t i = 0; i < items.size(); ++i) {
    const std::string path = child_path(item_path("", list, i), key);
    if (problems.is_unsound(path)) continue;
    const auto [earlier, is_new] = first.emplace(items[i].*member, i);
    if (is_new) continue;
    problems.error(path, "is also the " + key + " of item " + std::to_string(earlier->second),
                   "Give each its own.");
  }
}

}  // namespace gpuwire::detail
