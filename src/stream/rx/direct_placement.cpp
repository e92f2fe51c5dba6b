#include "stream/rx/direct_placement.h"

#include "stream/rx/datagram_of.h"

namespace gpuwire::detail {

DirectPlacement::DirectPlacement(DirectSlots& slots, const FlowTable& table,
                                 std::vector<bool> routes, std::size_t longest)
    : slots_(slots),
      table_(table),
      routes_(std::move(routes)),
      longest_(longest),
      can_match_(can_match(table, slots.header_bytes)) {}

bool DirectPlacement::can_match(const FlowTable& table, std::uint32_t header_bytes) {
  const std::uint32_t payload_bytes = header_bytes - kPlainHeaderBytes;
  return std::all_of(table.rules().begin(), table.rules().end(), [&](const FlowTable::Rule& rule) {
    return rule.unwraps.empty() && std::all_of(rule.flex.begin(), rule.flex.end(), [&](auto& test) {
             return test.offset + 4U <= payload_bytes;
           });
  });
}

void DirectPlacement::before_receive() {
  if (!can_match_) slots_.note_surprise();
  slots_.prepare();
}

bool DirectPlacement::is_for_stage(const PacketView& view) {
  if (!can_match_ || view.missing != 0 || view.packet.size > longest_) return false;
  if (known_key_ == view.key) return true;
  const std::size_t flow = table_.match(view);
  if (flow == routes_.size() || !routes_[flow] || view.key.rejection != Rejection::none)
    return false;
  if (table_.goes_by_key()) known_key_ = view.key;
  return true;
}

void DirectPlacement::after_receive(std::span<const PacketView> views, RxEngine& engine) {
  const Layout layout = slots_.layout();
  if (!slots_.is_aiming() && can_match_) slots_.pass(views.size());
  for (std::size_t i = 0; i < views.size(); ++i) {
    const PacketView& view = views[i];
    if (!view.is_scattered && !slots_.is_aiming()) continue;
    const bool is_ours = is_for_stage(view);
    if (slots_.is_aiming()) {
      if (is_ours && slots_.confirm(layout.locate(datagram_of(view, layout.from_udp_payload)),
                                    view.is_scattered))
        continue;
      slots_.note_surprise();
    }
    // Buffers that were posted are left to the NIC, so the stage can take packets from there.
    if (!is_ours) engine.gather(i);
  }
}

}  // namespace gpuwire::detail
