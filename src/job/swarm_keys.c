/* The `swarm` section of a job. docs/job.md describes it. */
#include <stdlib.h>
#include <string.h>

#include "job/schema.h"

static enum status read_peer(struct reader *reader, struct slot *slot)
{
    struct endpoint *endpoint = slot->to;
    char text[ENDPOINT_TEXT_SIZE];
    if (slot->node->text[0] == '\0') {
        return REFUSE_VALUE(reader, slot, "\"HOST:PORT\", in quotes");
    }
    if (endpoint_parse(slot->node->text, endpoint, reader->err) != STATUS_OK) {
        return REFUSE(reader, slot->line, "\"%s\": %s", reader->key, reader->err->message);
    }
    if (endpoint->port == 0) {
        return REFUSE_VALUE(reader, slot, "a port from 1 to 65535");
    }
    return slot_keep(reader, slot, json_string(endpoint_format(endpoint, text)));
}

static int compare_founders(const void *a, const void *b)
{
    return strcmp(((const struct founder *)a)->name, ((const struct founder *)b)->name);
}

static enum status read_peers(struct reader *reader, struct slot *slot)
{
    static const struct field peer = {.read = read_peer};
    if (slot->node->kind != NODE_MAP || slot->node->count == 0) {
        return REFUSE_VALUE(reader, slot, "names and addresses, such as {a: \"host-a:7444\"}");
    }
    if (slot->node->count > LIMIT_PEERS) {
        return REFUSE(reader, slot->line, "a swarm takes at most %d peers; name fewer",
                      LIMIT_PEERS);
    }
    struct job *job = reader->job;
    job->founders = calloc(slot->node->count, sizeof *job->founders);
    if (job->founders == NULL) {
        return FAIL_MEMORY(reader->err);
    }
    TRY(slot_keep(reader, slot, json_object()));
    for (size_t i = 0; i < slot->node->count; i++) {
        const struct node_entry *entry = &slot->node->entries[i];
        if (!name_is_valid(entry->key)) {
            return REFUSE(reader, entry->line,
                          "a peer cannot be called \"%.70s\"; a name " NAME_RULE, entry->key);
        }
        struct founder *founder = &job->founders[job->founder_count++];
        text_copy(founder->name, sizeof founder->name, entry->key);
        TRY(slot_read_entry(reader, slot, &peer, entry, &founder->endpoint));
    }
    qsort(job->founders, job->founder_count, sizeof *job->founders, compare_founders);
    return STATUS_OK;
}

static const struct field swarm_fields[] = {
    {.key = "peers", .read = read_peers, .example = "{a: host-a:7444}"},
};
const struct section swarm_section = {FIELDS(swarm_fields)};

static enum status check_addresses(struct reader *reader, const struct node *root)
{
    const struct job *job = reader->job;
    char text[ENDPOINT_TEXT_SIZE];
    for (const struct founder *one = job->founders; one < job->founders + job->founder_count;
         one++) {
        const struct endpoint *at = &one->endpoint;
        if (strcmp(at->host, "0.0.0.0") == 0 || strcmp(at->host, "::") == 0) {
            return REFUSE(reader, key_line(root, "swarm"),
                          "\"swarm.peers.%s\": no peer can dial %s; give that machine's name or "
                          "address",
                          one->name, endpoint_format(at, text));
        }
        for (const struct founder *other = job->founders; other < one; other++) {
            if (other->endpoint.port == at->port && strcmp(other->endpoint.host, at->host) == 0) {
                return REFUSE(reader, key_line(root, "swarm"),
                              "\"swarm.peers\": %s and %s are both at %s; give each a port of its "
                              "own",
                              other->name, one->name, endpoint_format(at, text));
            }
        }
    }
    return STATUS_OK;
}

enum status check_swarm(struct reader *reader, const struct node *root)
{
    const struct job *job = reader->job;
    if (job->mode != MODE_SWARM) {
        return STATUS_OK;
    }
    if (job->rules.sites > LIMIT_PEERS) {
        return REFUSE(reader, key_line(root, "sites"),
                      "a swarm takes at most %d peers; lower \"sites\", or use a coordinator",
                      LIMIT_PEERS);
    }
    if (job->rules.sites < job->founder_count) {
        return REFUSE(reader, key_line(root, "sites"),
                      "\"sites\" is %u, but all %zu of \"swarm.peers\" must be there for round 1; "
                      "raise it, or name fewer founders and invite the others",
                      job->rules.sites, job->founder_count);
    }
    return check_addresses(reader, root);
}
