/* Completion scripts. What a value completes to follows from its label alone. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/help.h"

struct offer {
    bool files;
    bool folders;
    bool prefixes;               /* The words end in a colon, after which a path may follow. */
    char words[HELP_LABEL_SIZE]; /* With spaces between. */
};

static bool is_part(const char *part, size_t length, const char *word)
{
    return strlen(word) == length && strncmp(part, word, length) == 0;
}

/* A label has alternatives between bars. One in lower case stands for itself, up to any capital. */
static struct offer offer_for(const char *label)
{
    static const char *const file_labels[] = {"JOB", "INVITE", "FILE", "PATH"};
    struct offer offer = {0};
    while (*label != '\0') {
        size_t length = strcspn(label, "|");
        for (size_t i = 0; i < COUNT_OF(file_labels); i++) {
            offer.files |= is_part(label, length, file_labels[i]);
        }
        offer.folders |= is_part(label, length, "DIR");
        if (islower((unsigned char)label[0])) {
            text_append(offer.words, sizeof offer.words, "%s%.*s",
                        offer.words[0] != '\0' ? " " : "",
                        (int)strspn(label, "abcdefghijklmnopqrstuvwxyz:"), label);
        }
        label += length + (label[length] != '\0');
    }
    offer.prefixes = strchr(offer.words, ':') != NULL;
    return offer;
}

/* Prints a text's first sentence for use inside single quotes, with a backslash before each of
 * `special`. */
static void print_gist(const char *text, const char *special)
{
    for (; *text != '\0' && !(text[0] == '.' && (text[1] == ' ' || text[1] == '\0')); text++) {
        if (*text == '\'') {
            printf("'\\''");
        } else {
            printf("%s%c", strchr(special, *text) != NULL ? "\\" : "", *text);
        }
    }
}

/* Bash splits COMP_WORDS at colons and equals signs, so the line is split again here. */
static const char bash_driver[] =
    "_roundel() {\n"
    "    local words offer=() i key='' operands=0\n"
    "    # shellcheck disable=SC2162 # Backslashes are to count. The x keeps an empty last word.\n"
    "    read -a words <<<\"${COMP_LINE:0:COMP_POINT}x\"\n"
    "    local command=${words[1]} last=${words[-1]}\n"
    "    for ((i = 2; i < ${#words[@]} - 1; i++)); do\n"
    "        if [[ $key == -- || $key == rest ]]; then\n"
    "            key=rest\n"
    "        elif [[ -n $key ]]; then\n"
    "            key=''\n"
    "        elif [[ ${words[i]} != -* ]]; then\n"
    "            ((++operands))\n"
    "        elif _roundel_offer \"$command ${words[i]}\"; then\n"
    "            key=${words[i]}\n"
    "        fi\n"
    "    done\n"
    "    if [[ -z $key ]]; then\n"
    "        case $last in\n"
    "        --*=*) key=${last%%=*} ;;\n"
    "        -*) key=options ;;\n"
    "        *) key=$operands ;;\n"
    "        esac\n"
    "    fi\n"
    "    ((${#words[@]} > 2)) || command=roundel\n"
    "    _roundel_offer \"$command $key\" || _roundel_offer \"$command options\" || return 0\n"
    "    if [[ ${offer[*]} == *: && $last == *:* ]]; then\n"
    "        offer=(-f)\n"
    "    elif [[ ${offer[*]} == *: ]]; then\n"
    "        compopt -o nospace 2>/dev/null\n"
    "    fi\n"
    "    [[ ${offer[0]} == -W ]] || compopt -o filenames 2>/dev/null\n"
    "    mapfile -t COMPREPLY < <(compgen \"${offer[@]}\" -- \"$2\")\n"
    "}\n\n"
    "complete -F _roundel roundel\n";

static void print_bash_offer(const char *label)
{
    struct offer offer = offer_for(label);
    printf(") offer=(%s%s-W '%s') ;;\n", offer.files ? "-f " : "", offer.folders ? "-d " : "",
           offer.words);
}

static void print_bash_command(const struct command *command)
{
    const char *name = command->name;
    printf("    '%s options') offer=(-W '", name);
    for (size_t i = 0; i < command_option_count(command); i++) {
        printf("%s ", command->options[i].name);
    }
    printf("--help%s') ;;\n", command->takes_command ? " --" : "");
    for (size_t i = 0; i < command_option_count(command); i++) {
        if (command->options[i].value != NULL) {
            printf("    '%s %s'", name, command->options[i].name);
            print_bash_offer(command->options[i].value);
        }
    }
    for (size_t i = 0; i < command_operand_count(command); i++) {
        printf("    '%s %zu'", name, i);
        print_bash_offer(command->operands[i]);
    }
    if (command->further != NULL) {
        printf("    '%s '[0-9]*", name);
        print_bash_offer(command->further);
    }
    if (command->takes_command) {
        printf("    '%s --') offer=(-c) ;;\n    '%s rest') offer=(-f) ;;\n", name, name);
    }
}

void help_print_bash_completion(void)
{
    printf("# Made by `roundel generate bash`.\n\n"
           "_roundel_offer() {\n    case $1 in\n"
           "    'roundel options') offer=(-W '--help --version') ;;\n"
           "    'roundel 0' | 'help 0') offer=(-W '");
    for (size_t i = 0; command_at(i) != NULL; i++) {
        printf("%s ", command_at(i)->name);
    }
    printf("help') ;;\n");
    for (size_t i = 0; command_at(i) != NULL; i++) {
        print_bash_command(command_at(i));
    }
    printf("    *) return 1 ;;\n    esac\n}\n\n%s", bash_driver);
}

/* ":MESSAGE:ACTION" of zsh's _arguments. */
static void print_zsh_value(const char *label)
{
    struct offer offer = offer_for(label);
    const char *paths = offer.files ? "_files" : "_files -/";
    putchar(':');
    print_gist(label, ":");
    if (offer.prefixes) {
        printf(":{compset -P \"*\\:\" && _files || compadd -S \"\" ");
        print_gist(offer.words, ":");
        putchar('}');
    } else if (!offer.files && !offer.folders) {
        printf(offer.words[0] != '\0' ? ":(%s)" : ": %s", offer.words);
    } else if (offer.words[0] == '\0') {
        printf(":%s", paths);
    } else {
        printf(":{compadd %s; %s}", offer.words, paths);
    }
}

static void print_zsh_command(const struct command *command)
{
    printf("    %s)\n%s        _arguments -S '(- *)--help[Show the help]'", command->name,
           command->takes_command ? "        _roundel_rest && return\n" : "");
    for (size_t i = 0; i < command_option_count(command); i++) {
        const struct option_spec *option = &command->options[i];
        printf(" \\\n            '%s%s%s[", option->repeats ? "*" : "", option->name,
               option->value != NULL ? "=" : "");
        print_gist(option->help, "[]\\");
        putchar(']');
        if (option->value != NULL) {
            print_zsh_value(option->value);
        }
        putchar('\'');
    }
    for (size_t i = 0; i < command_operand_count(command); i++) {
        printf(" \\\n            '");
        print_zsh_value(command->operands[i]);
        putchar('\'');
    }
    if (command->further != NULL) {
        printf(" \\\n            '*");
        print_zsh_value(command->further);
        putchar('\'');
    }
    printf("\n        ;;\n");
}

void help_print_zsh_completion(void)
{
    printf("#compdef roundel\n# Made by `roundel generate zsh`.\n\n"
           "_roundel_rest() {\n"
           "    local dashes=${words[(ie)--]}\n"
           "    ((dashes < CURRENT)) || return 1\n"
           "    shift $dashes words\n"
           "    ((CURRENT -= dashes))\n"
           "    _normal || true\n"
           "}\n\n"
           "_roundel() {\n    local -a known=(\n");
    for (size_t i = 0; command_at(i) != NULL; i++) {
        printf("        '%s:", command_at(i)->name);
        print_gist(command_at(i)->summary, "\\");
        printf("'\n");
    }
    printf("    )\n"
           "    if [[ $CURRENT == 2 && $PREFIX == -* ]]; then\n"
           "        compadd -- --help --version\n"
           "        return\n"
           "    elif [[ $CURRENT == 2 || $words[2] == help ]]; then\n"
           "        _describe command known\n"
           "        return\n"
           "    fi\n"
           "    shift words\n"
           "    ((CURRENT--))\n"
           "    case $words[1] in\n");
    for (size_t i = 0; command_at(i) != NULL; i++) {
        print_zsh_command(command_at(i));
    }
    printf("    esac\n}\n\n"
           "# Loaded from fpath, or sourced.\n"
           "if [[ $funcstack[1] == _roundel ]]; then\n"
           "    _roundel \"$@\"\n"
           "else\n"
           "    compdef _roundel roundel\n"
           "fi\n");
}

static void print_fish_offer(const char *label)
{
    struct offer offer = offer_for(label);
    printf(" %s -a '%s%s'", offer.files ? "-F" : "-f",
           offer.folders ? "(__fish_complete_directories) " : "", offer.words);
}

static void print_fish_command(const struct command *command)
{
    char start[2 * HELP_LABEL_SIZE];
    (void)snprintf(start, sizeof start, "complete -c roundel -n '__roundel_in %s'", command->name);
    printf("\ncomplete -c roundel -n '__roundel_in \"\" help' -a %s -d '", command->name);
    print_gist(command->summary, "\\");
    printf("'\n%s", start);
    const char *first = command->operands[0] != NULL ? command->operands[0] : command->further;
    print_fish_offer(first != NULL ? first : "");
    putchar('\n');
    for (size_t i = 0; i < command_option_count(command); i++) {
        const struct option_spec *option = &command->options[i];
        printf("%s -l %s", start, option->name + 2);
        if (option->value != NULL) {
            printf(" -r");
            print_fish_offer(option->value);
        }
        printf(" -d '");
        print_gist(option->help, "\\");
        printf("'\n");
    }
    if (command->takes_command) {
        printf("%s -n 'test (commandline -opc)[-1] = --' -a '(__fish_complete_command)'\n", start);
    }
}

void help_print_fish_completion(void)
{
    printf("# Made by `roundel generate fish`.\n\n"
           "function __roundel_in\n"
           "    set -l words (commandline -opc)\n"
           "    contains -- \"$words[2]\" $argv\n"
           "end\n\n"
           "complete -c roundel -f\n"
           "complete -c roundel -l help -d 'Show the help'\n"
           "complete -c roundel -n '__roundel_in \"\"' -l version -d 'Print the version'\n");
    for (size_t i = 0; command_at(i) != NULL; i++) {
        print_fish_command(command_at(i));
    }
}
