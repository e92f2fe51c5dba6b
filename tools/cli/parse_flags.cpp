// Parses a command line, and explains a wrong one.

#include "cli/flag_kinds.h"

namespace gpuwire::detail {
namespace {

/// Finds the command and --json by hand, so that a wrong command line still gets its result file.
void scan_for_result_file(std::span<char*> arguments, Invocation& invocation) {
  for (std::size_t i = 1; i < arguments.size(); ++i) {
    const std::string_view word = arguments[i];
    if (word == "--json" && i + 1 < arguments.size() &&
        (arguments[i + 1][0] != '-' || arguments[i + 1][1] == 0)) {
      invocation.json = path_of_output(arguments[++i]);
    } else if (word.starts_with("--json=")) {
      invocation.json = path_of_output(std::string(word.substr(word.find('=') + 1)));
    } else if (i == 1 ||
               (i == 2 && (invocation.command == "bench" || invocation.command == "compat"))) {
      invocation.command += (invocation.command.empty() ? "" : " ") + std::string(word);
    } else {
      invocation.inputs.emplace_back(word);
    }
  }
}

/// Throws unless one of `parent`'s commands was given.
void require_command(const CLI::App& parent, std::span<char*> arguments) {
  if (!parent.get_subcommands().empty())
    return require_command(*parent.get_subcommands().front(), arguments);
  if (parent.get_require_subcommand_min() == 0) return;
  std::vector<std::string> known;
  for (const CLI::App* child : parent.get_subcommands([](const CLI::App*) { return true; })) {
    known.push_back(child->get_name());
  }
  const std::size_t at = parent.get_parent() == nullptr ? 1 : 2;
  const std::string word = at < arguments.size() && arguments[at][0] != '-' ? arguments[at] : "";
  throw Error(Layer::config,
              word.empty() ? "a command is missing" : "'" + word + "' is not a command",
              suggest(word, known));
}

/// The tool of `compat`, if any, that has a flag which `command` lacks.
std::optional<std::string> advise_compat(const CLI::App& app, const CLI::App& command,
                                         std::span<char*> arguments) {
  const auto any = [](const CLI::App*) { return true; };
  const auto compat =
      app.get_subcommands([](const CLI::App* each) { return each->get_name() == "compat"; });
  const std::string& name = command.get_name();
  if (compat.empty() || (name != "xfer" && !name.starts_with("write-"))) return {};
  for (const std::string_view argument : arguments.subspan(1)) {
    const std::string flag(argument.substr(0, argument.find('=')));
    if (!flag.starts_with('-') || command.get_option_no_throw(flag) != nullptr) continue;
    std::vector<std::string> tools;
    for (const CLI::App* tool : compat.front()->get_subcommands(any)) {
      if (tool->get_option_no_throw(flag) != nullptr) tools.push_back(tool->get_name());
    }
    if (tools.empty()) continue;
    return flag + " is a flag of " + join(tools) + ". For that tool's flags, defaults and table, " +
           "use: gpuwire compat " + tools.front();
  }
  return {};
}

std::string advise(const CLI::App& app, std::span<char*> arguments) {
  const CLI::App* command = &app;
  std::string name = app.get_name();
  while (!command->get_subcommands().empty()) {
    command = command->get_subcommands().front();
    name += " " + command->get_name();
  }
  if (const auto advice = advise_compat(app, *command, arguments)) return *advice;
  std::vector<std::string> known;
  for (const CLI::Option* option : command->get_options()) {
    for (const std::string& flag : option->get_lnames()) known.push_back("--" + flag);
  }
  for (const std::string_view argument : arguments.subspan(1)) {
    const std::string_view word = argument.substr(0, argument.find('='));
    const auto meant = nearest(word, known);
    if (meant && meant != word && word.starts_with("--")) {
      return "Did you mean '" + *meant + "'?";
    }
  }
  return "See " + name + " --help.";
}

}  // namespace

void parse_with(CLI::App& app, std::span<char*> arguments, Invocation& invocation) {
  scan_for_result_file(arguments, invocation);
  try {
    app.parse(static_cast<int>(arguments.size()), arguments.data());
  } catch (const CLI::Success& done) {
    app.exit(done);
  } catch (const CLI::ParseError& error) {
    require_command(app, arguments);
    throw Error(Layer::config, error.what(), advise(app, arguments));
  }
}

}  // namespace gpuwire::detail
