#include "support/command.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <sstream>
#include <thread>

namespace gpuwire::test {

Json::Json(const std::string& text) {
  const nlohmann::json flat = nlohmann::json::parse(text).flatten();
  for (const auto& item : flat.items()) {
    values_[item.key()] =
        item.value().is_string() ? item.value().get<std::string>() : item.value().dump();
  }
}

std::string Json::operator[](const std::string& pointer) const {
  const auto found = values_.find(pointer);
  return found == values_.end() ? "absent" : found->second;
}

Process::Process(std::vector<std::string> command) {
#ifdef GPUWIRE_EMULATOR
  // The kernel cannot start a program of the cross-build by itself.
  if (command[0] == "/proc/self/exe") command[0] = std::filesystem::read_symlink(command[0]);
  if (command[0].starts_with(program(""))) command.insert(command.begin(), GPUWIRE_EMULATOR);
#endif
  std::vector<char*> arguments;
  for (std::string& argument : command) {
    if (argument == kJson) argument = scratch_.path("json");
    arguments.push_back(argument.data());
  }
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, 1, scratch_.path("out").c_str(), O_WRONLY | O_CREAT,
                                   0600);
  posix_spawn_file_actions_addopen(&actions, 2, scratch_.path("err").c_str(), O_WRONLY | O_CREAT,
                                   0600);
  const int error = posix_spawnp(&pid_, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::runtime_error("cannot start " + command[0]);
}

Process::~Process() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::string Process::errors() const {
  return read_text(scratch_.path("err"));
}

bool Process::said(const std::string& text) const {
  return (read_text(scratch_.path("out")) + errors()).find(text) != std::string::npos;
}

void Process::freeze() const {
  signal(SIGSTOP);
  waitpid(pid_, nullptr, WUNTRACED);
}

void Process::wait_for(const std::string& text) const {
  for (int tries = 0; tries < 6000; ++tries) {
    if (said(text)) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  throw std::runtime_error("never said '" + text + "': " + errors());
}

pid_t Process::id() const {
  // kill() and wait4() take 0 for the whole process group.
  if (pid_ == 0) throw std::runtime_error("the process has already finished");
  return pid_;
}

void Process::signal(int number) const {
  kill(id(), number);
}

Outcome Process::finish() {
  int status = 0;
  rusage usage{};
  wait4(id(), &status, 0, &usage);
  pid_ = 0;
  const std::string json = read_text(scratch_.path("json"));
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status),
          read_text(scratch_.path("out")), read_text(scratch_.path("err")),
          Json(json.empty() ? "{}" : json), usage.ru_maxrss};
}

std::vector<std::string> words(const std::string& line) {
  std::vector<std::string> all;
  std::istringstream text(line);
  for (std::string word; text >> word;) all.push_back(word);
  return all;
}

std::vector<std::string> setting(const std::vector<std::string>& overrides) {
  std::vector<std::string> flags;
  for (const std::string& each : overrides) flags.insert(flags.end(), {"--set", each});
  return flags;
}

std::string edited(const Scratch& scratch, const std::string& path,
                   const std::map<std::string, std::string>& changes) {
  std::string text = read_text(path);
  for (const auto& [from, to] : changes) {
    for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
      text.replace(at, from.size(), to);
  }
  return scratch.write(std::filesystem::path(path).filename(), text);
}

bool is_installed(const std::string& name) {
  return Process({"sh", "-c", "command -v " + name}).finish().status == 0;
}

double accounted_for(const Json& result, int queue) {
  double sum = 0;
  for (const char* key :
       {"packets", "dropped/kernel", "dropped/unmatched", "dropped/oversize", "dropped/no_buffer"})
    sum += result.number("/rx/" + std::to_string(queue) + "/" + key);
  return sum;
}

std::string program(const std::string& name) {
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename(name);
}

std::vector<std::string> gpuwire_with(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), program("gpuwire"));
  arguments.insert(arguments.end(), {"--json", Process::kJson});
  return arguments;
}

}  // namespace gpuwire::test
