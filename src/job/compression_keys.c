/* The `compression` section of a job. */
#include "job/schema.h"

static const char *needs_topk(const struct job *job)
{
    return job->method.codec.kind == CODEC_TOPK
               ? NULL
               : "is for topk, and the other codecs send every value; remove it";
}

static const struct field compression_fields[] = {
    {.key = "name",
     .read = read_choice,
     IN_JOB(method.codec.kind),
     CHOICES("none", "f16", "bf16", "int8", "topk"),
     .example = "int8"},
    {.key = "fraction",
     .read = read_number,
     IN_JOB(method.codec.fraction),
     .above_min = true,
     .max = 1,
     .fallback = "0.01",
     .obstacle = needs_topk},
};
const struct section compression_section = {FIELDS(compression_fields), .shorthand = "name"};

/* `none` is what happens anyway, and so leaves nothing in the canonical job. */
enum status read_compression(struct reader *reader, struct slot *slot)
{
    TRY(read_section(reader, slot));
    if (reader->job->method.codec.kind == CODEC_NONE) {
        json_decref(slot->canonical);
        slot->canonical = NULL;
    }
    return STATUS_OK;
}
