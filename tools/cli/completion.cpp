// `gpuwire completion`: a script for the shell, made from the commands and flags themselves.

#include <fmt/core.h>

#include "cli/flag_kinds.h"

namespace gpuwire::detail {
namespace {

/// Adds what may follow the command `path`, and each of its flags that has fixed choices.
void list_words(const CLI::App& command, const std::string& path, std::string& table) {
  std::vector<std::string> words;
  for (const CLI::App* child : command.get_subcommands([](const CLI::App*) { return true; })) {
    words.push_back(child->get_name());
    list_words(*child, path + " " + child->get_name(), table);
  }
  for (const CLI::Option* option : command.get_options()) {
    if (option->get_group().empty()) continue;  // It is hidden.
    // one_of() describes itself as its choices, with bars between them.
    const std::string type = option->get_type_name();
    std::string choices = type.substr(type.rfind(':') + 1);
    const bool has_choices = choices.find('|') != std::string::npos;
    std::ranges::replace(choices, '|', ' ');
    for (const std::string& name : option->get_lnames()) {
      words.push_back("--" + name);
      if (has_choices) table += fmt::format("    '{} --{}') echo '{}' ;;\n", path, name, choices);
    }
  }
  table += fmt::format("    '{}') echo '{}' ;;\n", path, join(words, " "));
}

constexpr std::string_view kFunction = R"(    *) return 1 ;;
  esac
}
_gpuwire() {
  local command=gpuwire current=${COMP_WORDS[COMP_CWORD]} words word i
  for ((i = 1; i < COMP_CWORD; i++)); do
    word=${COMP_WORDS[i]}
    if [[ $word != -* ]] && _gpuwire_words "$command $word" >/dev/null; then command+=" $word"; fi
  done
  word=${COMP_WORDS[COMP_CWORD-1]}
  if [[ $word != -* ]] || ! words=$(_gpuwire_words "$command $word"); then
    words=$(_gpuwire_words "$command")
    # Flags are offered after a dash. With nothing to offer, the shell completes a file's name.
    [[ $current == -* ]] || words=${words%%--*}
  fi
  COMPREPLY=($(compgen -W "$words" -- "$current"))
}
complete -o default -F _gpuwire gpuwire
)";

}  // namespace

void add_completion(CLI::App& app) {
  CLI::App& command =
      *app.add_subcommand("completion", "Print a completion script for bash or zsh");
  command.callback([&app] {
    std::string table;
    list_words(app, app.get_name(), table);
    fmt::print(
        "[ -z \"${{ZSH_VERSION-}}\" ] || {{ autoload -U bashcompinit && bashcompinit; }}\n"
        "_gpuwire_words() {{\n  case $1 in\n{}{}",
        table, kFunction);
  });
}

}  // namespace gpuwire::detail
