#include "measure/report.h"
#include "base/text.h"

#include <algorithm>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "record/record_file.h"
#include "system/environment.h"

namespace gpuwire::detail {
namespace {

using Json = nlohmann::ordered_json;

bool write_line(Pipe& pipe, std::string line) {
  line += '\n';
  return pipe.write(std::as_bytes(std::span(line))) == line.size();
}

void log(const std::string& line) {
  thread_local Pipe errors(STDERR_FILENO);
  write_line(errors, line);
}

Json object_of(const Record& record) {
  Json object = Json::object();
  for (const auto& [key, cell] : record) {
    Json* slot = &object;
    for (const std::string_view part : split(key, '/')) slot = &(*slot)[std::string(part)];
    std::visit([slot](const auto& value) { *slot = value; }, cell);
  }
  return object;
}

Json array_of(const std::vector<Record>& records) {
  Json array = Json::array();
  for (const Record& record : records) array.push_back(object_of(record));
  return array;
}

Record describe_environment(int gpu, const Record& known) {
  const Environment machine = read_environment(gpu);
  Record record{{"gpuwire", machine.gpuwire},
                {"kernel", or_null(machine.kernel)},
                {"driver", or_null(machine.driver)},
                {"cuda", or_null(machine.cuda)},
                {"cpu", or_null(machine.cpu)},
                {"cores", machine.cores},
                {"vector_instructions", machine.vector_instructions},
                {"gpu", or_null(machine.gpu)},
                {"gpu_pci_address", or_null(machine.gpu_pci_address)}};
  for (const char* key : {"nic", "nic_firmware", "pcie_path", "transport", "queue_size", "mtu",
                          "gid_index", "peer"}) {
    record.emplace_back(key, nullptr);
  }
  record.insert(record.end(), known.begin(), known.end());
  return record;
}

}  // namespace

std::string as_utf8(const std::string& text) {
  return Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace))
      .get<std::string>();
}

void Report::info(const std::string& text) const {
  if (logs(LogLevel::info)) log(text);
}

void Report::warn(const std::string& text) {
  if (!recorded_.insert(text).second) return;
  warnings_.push_back(text);
  if (!printed_.contains(text) && logs(LogLevel::warn)) log("warning: " + text);
}

void Report::warn_for_now(const std::string& text) {
  constexpr std::size_t kMostRemembered = 1024;
  if (printed_.size() == kMostRemembered) printed_.clear();
  if (!recorded_.contains(text) && printed_.insert(text).second && logs(LogLevel::warn))
    log("warning: " + text);
}

void Report::substitute(const std::string& text) {
  if (!recorded_.insert(text).second) return;
  substitutions_.push_back(text);
  if (!silent_) log("substitution: " + text);
}

void Report::fail(const Error& error) {
  if (error_) return;
  error_ = error;
  if (silent_) return;
  log("error[" + std::string(to_string(error.layer())) + "]: " + error.what());
  log(error.advice());
}

void Report::print(const std::string& line) {
  thread_local Pipe output(STDOUT_FILENO);
  std::fflush(stdout);  // A plug-in may have printed.
  // A reader that has left, such as head or a closed terminal, is no failure.
  if (write_line(output, line) || errno == EPIPE || errno == EIO) return;
  fail(write_error("standard output"));
}

std::string Report::environment_json() const {
  Json json = object_of(describe_environment(gpu, environment));
  json.erase("peer");
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string Report::to_json() const {
  Json json = Json::object();
  json["schema"] = kResultSchema;
  json["command"] = command;
  json["ok"] = !error_;
  json["error"] = nullptr;
  if (error_) {
    json["error"] = object_of({{"layer", std::string(to_string(error_->layer()))},
                               {"message", std::string(error_->what())},
                               {"advice", std::string(error_->advice())}});
  }
  json["environment"] = object_of(describe_environment(gpu, environment));
  // Flat values only, since the peer could nest them deeply enough to overflow the stack.
  const Json peer = Json::parse(
      peer_environment, [](int depth, Json::parse_event_t, Json&) { return depth <= 1; }, false);
  if (peer.is_object()) json["environment"]["peer"] = peer;
  json["settings"] = object_of(settings);
  json["substitutions"] = substitutions_;
  json["warnings"] = warnings_;
  json["rx"] = array_of(rx);
  json["tx"] = array_of(tx);
  json["reorder"] = array_of(reorder);
  json["results"] = array_of(results);
  json.update(object_of(extras));
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace gpuwire::detail
