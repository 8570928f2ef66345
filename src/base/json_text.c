/* Jansson's allocator belongs to the whole process, which may be somebody else's. So ours is put in
 * only where the program has chosen none, is plain malloc outside json_parse, and is taken out when
 * the library is unloaded. */
#include "base/json_text.h"

#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local jmp_buf *escape; /* Set while this thread is in json_parse. */

/* The parser holds no lock, so it can be left at any point. What it had built is lost. */
static void *allocate(size_t size)
{
    void *memory = malloc(size);
    if (memory == NULL && escape != NULL) {
        longjmp(*escape, 1);
    }
    return memory;
}

static void swap_allocator(json_malloc_t from, json_malloc_t to)
{
    json_malloc_t current;
    json_free_t release;
    json_get_alloc_funcs(&current, &release);
    if (current == from) {
        json_set_alloc_funcs(to, release);
    }
}

/* At load time, when no thread of ours can be inside Jansson. */
__attribute__((constructor)) static void install(void)
{
    swap_allocator(malloc, allocate);
}

__attribute__((destructor)) static void uninstall(void)
{
    swap_allocator(allocate, malloc);
}

json_t *json_parse(const char *text, size_t size, size_t flags, json_error_t *problem)
{
    jmp_buf here;
    if (setjmp(here) != 0) {
        escape = NULL;
        if (problem != NULL) {
            *problem = (json_error_t){0};
        }
        return NULL;
    }
    escape = &here;
    json_t *json = json_loadb(size > 0 ? text : "", size, flags, problem);
    escape = NULL;
    return json;
}

static size_t non_finite_length(const char *text, size_t size)
{
    static const char *const words[] = {"NaN", "Infinity", "-Infinity"};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
        size_t length = strlen(words[i]);
        if (length <= size && memcmp(text, words[i], length) == 0) {
            return length;
        }
    }
    return 0;
}

/* `out` has room for twice the text. Returns its size. */
static size_t quote_non_finite(char *out, const char *text, size_t size)
{
    size_t used = 0;
    bool in_string = false;
    for (size_t at = 0, length; at < size; at += length) {
        length = in_string ? 0 : non_finite_length(text + at, size - at);
        if (length > 0) {
            out[used] = '"';
            memcpy(out + used + 1, text + at, length);
            out[used + 1 + length] = '"';
            used += length + 2;
            continue;
        }
        in_string ^= text[at] == '"';
        length = text[at] == '\\' && at + 1 < size ? 2 : 1;
        memcpy(out + used, text + at, length);
        used += length;
    }
    return used;
}

json_t *json_parse_lenient(const char *text, size_t size)
{
    json_t *json = json_parse(text, size, JSON_ALLOW_NUL, NULL);
    char *quoted = json == NULL && size > 0 ? calloc(2, size) : NULL;
    if (quoted == NULL) {
        return json;
    }
    size = quote_non_finite(quoted, text, size);
    json = json_parse(quoted, size, JSON_ALLOW_NUL, NULL);
    if (json == NULL) {
        json = json_parse(quoted, size, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
    }
    free(quoted);
    return json;
}

bool json_ran_out_of_memory(const json_error_t *problem)
{
    /* Jansson, too, leaves the text empty after most failed allocations. */
    return problem->text[0] == '\0' || json_error_code(problem) == json_error_out_of_memory;
}

char *json_print(const json_t *json, size_t flags)
{
    char brief[2048]; /* Most messages fit, and need not be spelt out twice. */
    size_t size = json != NULL ? json_dumpb(json, brief, sizeof brief, flags) : 0;
    char *text = size > 0 ? malloc(size + 1) : NULL;
    if (text != NULL && size <= sizeof brief) {
        memcpy(text, brief, size);
    } else if (text == NULL || json_dumpb(json, text, size, flags) != size) {
        free(text);
        return NULL;
    }
    text[size] = '\0';
    return text;
}

char *json_print_short(const json_t *json, size_t flags)
{
    for (size_t digits = 15;; digits++) {
        char *text = json_print(json, flags | JSON_REAL_PRECISION(digits));
        if (text == NULL || digits == 17) {
            return text;
        }
        json_t *again = json_parse(text, strlen(text), JSON_ALLOW_NUL | JSON_DECODE_ANY, NULL);
        bool exact = json_equal(json, again);
        json_decref(again);
        if (exact) {
            return text;
        }
        free(text);
    }
}

json_t *json_with(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) != 0) {
        json_decref(object);
        return NULL;
    }
    return object;
}

const char *json_text_or(const json_t *object, const char *key, const char *fallback)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text != NULL ? text : fallback;
}

const char *json_text_of(const json_t *object, const char *key)
{
    return json_text_or(object, key, "");
}

static const char *first_unmatched_key(json_t *object, const json_t *other)
{
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        if (!json_equal(value, json_object_get(other, key))) {
            return key;
        }
    }
    return NULL;
}

const char *json_differing_key(json_t *a, json_t *b)
{
    const char *key = first_unmatched_key(a, b);
    return key != NULL ? key : first_unmatched_key(b, a);
}
