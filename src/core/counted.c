#include "core/counted.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* The root's piece leads the list, and only it uses the first two fields. */
struct piece {
    atomic_uint references;
    bool failed;
    struct piece *next;
    alignas(max_align_t) char bytes[];
};

static struct piece *piece_of(const void *root)
{
    return (struct piece *)((char *)root - offsetof(struct piece, bytes));
}

void *counted_create(const void *draft, size_t size)
{
    struct piece *piece = malloc(sizeof *piece + size);
    if (piece == NULL) {
        return NULL;
    }
    atomic_init(&piece->references, 1);
    piece->failed = false;
    piece->next = NULL;
    return memcpy(piece->bytes, draft, size);
}

void *counted_add(void *root, const void *bytes, size_t size)
{
    struct piece *first = piece_of(root);
    if (bytes == NULL || size == 0) {
        return NULL;
    }
    void *copy = counted_create(bytes, size);
    if (copy == NULL) {
        first->failed = true;
        return NULL;
    }
    piece_of(copy)->next = first->next;
    first->next = piece_of(copy);
    return copy;
}

char *counted_add_text(void *root, const char *text)
{
    return text != NULL ? counted_add(root, text, strlen(text) + 1) : NULL;
}

struct metrics counted_add_metrics(void *root, const struct metrics *metrics)
{
    struct metric *items =
        metrics != NULL ? counted_add(root, metrics->items, metrics->count * sizeof *items) : NULL;
    if (items == NULL) {
        return (struct metrics){0};
    }
    for (size_t i = 0; i < metrics->count; i++) {
        items[i].name = counted_add_text(root, items[i].name);
    }
    return (struct metrics){items, metrics->count, metrics->count};
}

const void *counted_seal(void *root)
{
    if (piece_of(root)->failed) {
        counted_release(root);
        return NULL;
    }
    return root;
}

const void *counted_retain(const void *root)
{
    if (root != NULL) {
        atomic_fetch_add_explicit(&piece_of(root)->references, 1, memory_order_relaxed);
    }
    return root;
}

void counted_release(const void *root)
{
    if (root == NULL || --piece_of(root)->references > 0) {
        return;
    }
    for (struct piece *piece = piece_of(root), *next; piece != NULL; piece = next) {
        next = piece->next;
        free(piece);
    }
}
