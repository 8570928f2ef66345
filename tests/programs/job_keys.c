/* Prints every key of a job, with its default and its choices, for tests/system/surface.py. */
#include <stdio.h>

#include "job/schema.h"
#include "policy/selector.h"

static void print_section(const char *parent, const struct section *section);

static void print_field(const char *parent, const struct field *field)
{
    char key[128] = "";
    text_append(key, sizeof key, "%s%s%s", parent, parent[0] != '\0' ? "." : "", field->key);
    printf("%s\n", key);
    if (field->fallback != NULL && field->fallback[0] != '\0') {
        printf("%s defaults to %s\n", key, field->fallback);
    }
    if (field->example != NULL) {
        printf("%s is required\n", key);
    }
    if (field->may_change) {
        printf("%s may change on resume\n", key);
    }
    if (field->zero != NULL) {
        printf("%s: %s\n", key, field->zero);
    }
    for (const char *const *choice = field->choices; choice != NULL && *choice != NULL; choice++) {
        if (**choice != '\0') {
            printf("%s: %s\n", key, *choice);
        }
    }
    if (field->section != NULL) {
        print_section(key, field->section);
    }
}

static void print_section(const char *parent, const struct section *section)
{
    if (section->shorthand != NULL) {
        printf("%s alone means %s.%s\n", parent, parent, section->shorthand);
    }
    for (size_t i = 0; i < section->count; i++) {
        print_field(parent, &section->fields[i]);
    }
}

static void print_named(const char *key, const char *name, const struct setting *settings,
                        size_t count)
{
    char parent[64] = "";
    text_append(parent, sizeof parent, "%s(%s)", key, name);
    printf("%s.name: %s\n", key, name);
    for (size_t i = 0; i < count; i++) {
        struct field field = field_of_setting(&settings[i], 0);
        print_field(parent, &field);
    }
}

int main(void)
{
    print_section("", &job_section);
    const struct strategy *strategy;
    for (size_t i = 0; (strategy = strategy_at(i)) != NULL; i++) {
        print_named("strategy", strategy->name, strategy->settings, strategy->setting_count);
    }
    const struct selector *selector;
    for (size_t i = 0; (selector = selector_at(i)) != NULL; i++) {
        print_named("selector", selector->name, selector->settings, selector->setting_count);
    }
    return 0;
}
