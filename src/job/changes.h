/* Changes to a job's tree, as `--set KEY=VALUE` spells them. Private to this folder. */
#ifndef ROUNDEL_JOB_CHANGES_H
#define ROUNDEL_JOB_CHANGES_H

#include "job/tree.h"

/* `text` is KEY=VALUE. KEY has dots between its parts, of which a number picks an item of a list.
 * VALUE is YAML, and an empty one removes the key. */
enum status tree_change(struct tree *tree, const char *text, struct error *err);

#endif
