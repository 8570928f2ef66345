/* The sites whose invites carry every one of the job's tags: all of them, or a uniform draw. */
#include "policy/selector.h"

static bool has_the_tags(const struct selector_rule *rule, const struct tags *tags)
{
    return tags_include(tags, &rule->tags);
}

const struct selector selector_tag = {
    .name = "tag", .count = COUNT_OPTIONAL, .admits = has_the_tags, .choose = choose_at_random};
