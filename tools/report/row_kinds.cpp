#include "report/row_kinds.h"

#include "base/text.h"

namespace gpuwire::detail {

const RowKind* find_row_kind(const std::string& command) {
  const std::string rate = "bw_gb_per_s";
  const std::string limit = "limit_gb_per_s";
  static const std::vector<RowKind> kinds{
      {"bench xfer", "msg_bytes", {"batch", "pair"}, rate, limit, true},
      {"bench kv", "request_bytes", {"pieces"}, rate, limit, true},
      {"bench pipeline", "sample_bytes", {"queues", "convert"}, "rate_gbit_per_s"},
      {"bench write-lat", "bytes", {"surface", "path", "post_list", "peer"}, {}, {}, true},
      {"bench write-bw", "bytes", {"surface", "path", "post_list"}, rate, limit},
      {"bench raw-lat", "frame_bytes", {}, {}, {}, true},
      {"bench reorder", "sample_bytes", {"method", "offset", "convert"}, rate, limit},
      {"bench record", "sample_bytes", {"format", "memory"}, rate, limit},
      {"bench send", "sample_bytes", {"path", "method", "convert"}, rate, limit},
      {"bench batches", "batch_bytes", {"library", "memory"}, rate, limit},
      {"bench ingest",
       "datagram_bytes",
       {"tx_queues", "queues", "path"},
       "rate_gbit_per_s",
       "plain_gbit_per_s"}};
  const auto found = std::find_if(kinds.begin(), kinds.end(),
                                  [&](const RowKind& kind) { return kind.command == command; });
  return found != kinds.end() ? &*found : nullptr;
}

std::string name_row(const Record& row, const std::vector<std::string>& keys) {
  std::vector<std::string> parts;
  parts.reserve(keys.size());
  for (const std::string& key : keys) {
    // The rows of the plain counter have no method.
    if (key != "method" || cell_in(row, key) != Cell())
      parts.push_back(key + "=" + show_cell(cell_in(row, key)));
  }
  return join(parts, " ");
}

bool is_sound(const Record& row) {
  return cell_in(row, "sound") != Cell(false);
}

double dropped_packets(const Record& queue) {
  double packets = 0;
  for (const auto& [key, cell] : queue) {
    if (key.starts_with("dropped/") && key != "dropped/unmatched")
      packets += number_in(queue, key).value_or(0);
  }
  return packets;
}

}  // namespace gpuwire::detail
