#pragma once

#include <sys/types.h>

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "support/files.h"

namespace gpuwire::test {

/// A JSON file's values by pointer, such as "/rx/0/packets". Strings lose their quotes.
class Json {
 public:
  explicit Json(const std::string& text = "{}");
  /// "absent" if there is none.
  std::string operator[](const std::string& pointer) const;
  double number(const std::string& pointer) const { return std::stod((*this)[pointer]); }

 private:
  std::map<std::string, std::string> values_;
};

struct Outcome {
  int status = 0;  ///< Minus the signal, if one ended it.
  std::string out;
  std::string err;
  Json json;
  long peak_kib = 0;
};

/// A child process, with its output going to files.
class Process {
 public:
  explicit Process(std::vector<std::string> command);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  /// Throws after finish().
  pid_t id() const;
  /// Whether its output or standard error has `text`.
  bool said(const std::string& text) const;
  /// Its standard error so far.
  std::string errors() const;
  void wait_for(const std::string& text) const;
  void signal(int number) const;
  /// Returns once it has stopped.
  void freeze() const;
  Outcome finish();

  /// An argument that stands for the path of a result file, which finish() reads.
  static constexpr const char* kJson = "{json}";

 private:
  Scratch scratch_;
  pid_t pid_ = 0;
};

/// Split at spaces.
std::vector<std::string> words(const std::string& line);
/// `--set` before each.
std::vector<std::string> setting(const std::vector<std::string>& overrides);
/// A copy of a file in `scratch`, with each text replaced wherever it stands. Returns its path.
std::string edited(const Scratch& scratch, const std::string& path,
                   const std::map<std::string, std::string>& changes);
/// Whether another project's program is on the PATH.
bool is_installed(const std::string& name);
/// What a queue of a result file received, plus what it dropped for any reason.
double accounted_for(const Json& result, int queue = 0);
/// A program that was built beside the tests.
std::string program(const std::string& name);
/// `gpuwire ARGUMENTS --json FILE`.
std::vector<std::string> gpuwire_with(std::vector<std::string> arguments);
inline Outcome run_gpuwire(std::vector<std::string> arguments) {
  return Process(gpuwire_with(std::move(arguments))).finish();
}

}  // namespace gpuwire::test
