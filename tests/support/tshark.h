#pragma once

#include <sstream>

#include "support/command.h"

namespace gpuwire::test {

/// For each packet that passes `filter`, its `fields` with tabs between. Throws if tshark finds
/// fault with the file.
inline std::vector<std::string> tshark(const std::string& capture, const std::string& fields,
                                       const std::string& filter = "frame") {
  std::vector<std::string> command = words(
      "tshark -n -o ip.check_checksum:TRUE -o udp.check_checksum:TRUE -o tcp.check_checksum:TRUE "
      "-T fields");
  command.insert(command.end(), {"-r", capture, "-Y", filter});
  for (const std::string& field : words(fields)) command.insert(command.end(), {"-e", field});
  const Outcome outcome = Process(command).finish();
  if (outcome.status != 0) throw std::runtime_error(outcome.err);
  std::vector<std::string> lines;
  std::istringstream text(outcome.out);
  for (std::string line; std::getline(text, line);) lines.push_back(line);
  return lines;
}

}  // namespace gpuwire::test
