/* Flame's files and topologies. docs/migrating.md has the rules. */
#include "job/flame.h"

#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

/* Roles have any names, so a topology shows only in their duties, which Flame calls funcTags. */
enum duty { DUTY_UP = 1, DUTY_DOWN = 2, DUTY_RING = 4, DUTY_COORDINATE = 8 };

struct topology {
    json_t *channels;
    json_t *roles; /* From each name to its duties. */
    unsigned duties;
    const char *middle; /* A role that both aggregates and uploads, or NULL. */
};

static unsigned duties_in(struct draft *draft, const json_t *tags)
{
    static const struct {
        const char *tag;
        enum duty duty;
    } known[] = {{"fetch", DUTY_UP},
                 {"upload", DUTY_UP},
                 {"distribute", DUTY_DOWN},
                 {"aggregate", DUTY_DOWN},
                 {"ring_allreduce", DUTY_RING}};
    unsigned duties = 0;
    for (size_t i = 0; i < json_array_size(tags); i++) {
        const char *tag = json_string_value(json_array_get(tags, i));
        tag = tag != NULL ? tag : "";
        unsigned duty = text_starts_with(tag, "coordinate") ? DUTY_COORDINATE : 0;
        for (size_t j = 0; j < COUNT_OF(known); j++) {
            duty |= strcmp(tag, known[j].tag) == 0 ? known[j].duty : 0;
        }
        if (duty == 0) {
            draft_refuse(draft,
                         "Roundel has no topology with the funcTag \"%.60s\"; it has the classic, "
                         "hierarchical, distributed and asynchronous ones",
                         tag);
        }
        duties |= duty;
    }
    return duties;
}

static struct topology read_topology(struct draft *draft, json_t *document)
{
    struct topology topology = {.channels = take_list(draft, document, "channels"),
                                .roles = draft_keep(draft, json_object())};
    for (size_t i = 0; i < json_array_size(topology.channels); i++) {
        const char *role;
        json_t *tags;
        json_object_foreach (json_object_get(json_array_get(topology.channels, i), "funcTags"),
                             role, tags) {
            unsigned duties = (unsigned)json_integer_value(json_object_get(topology.roles, role)) |
                              duties_in(draft, tags);
            draft_put(draft, topology.roles, role, json_integer(duties));
            topology.duties |= duties;
            topology.middle = (duties & DUTY_UP) && (duties & DUTY_DOWN) ? role : topology.middle;
        }
    }
    if (topology.duties & DUTY_COORDINATE) {
        draft_refuse(draft, "Roundel lacks the coordinated topology, in which a coordinator pairs "
                            "trainers with aggregators; use the hierarchical one, where an invite "
                            "says which relay a site dials");
    } else if ((topology.duties & DUTY_RING) && topology.duties != DUTY_RING) {
        draft_refuse(draft,
                     "Roundel lacks the hybrid topology, with rings below an aggregator; use "
                     "the hierarchical one, with a relay for each ring");
    } else if (document != NULL && topology.duties == 0) {
        draft_refuse(draft, "no channel has \"funcTags\", so the topology is unknown; add them");
    }
    return topology;
}

/* The groups of the channel on which `role` has a duty; with no role, of the first channel. */
static json_t *groups_of(struct draft *draft, const struct topology *topology, const char *role,
                         enum duty duty)
{
    for (size_t i = 0; i < json_array_size(topology->channels); i++) {
        json_t *channel = json_array_get(topology->channels, i);
        if (role == NULL ||
            (duties_in(draft, json_object_get(json_object_get(channel, "funcTags"), role)) &
             duty)) {
            return json_object_get(json_object_get(channel, "groupBy"), "value");
        }
    }
    return NULL;
}

/* `trainers` has each group's number of them, if that is known. */
static void set_relays(struct draft *draft, const struct topology *topology, json_t *trainers)
{
    json_t *groups = groups_of(draft, topology, topology->middle, DUTY_DOWN);
    size_t count = 0;
    draft->relays = true;
    for (size_t i = 0; i < json_array_size(groups); i++) {
        const char *group = json_string_value(json_array_get(groups, i));
        json_int_t below = json_integer_value(json_object_get(trainers, group));
        if (group == NULL || (trainers != NULL && below == 0)) {
            continue;
        }
        char sites[24] = "";
        text_append(sites, sizeof sites, "%" JSON_INTEGER_FORMAT, below);
        draft_note(draft,
                   "to do: the group \"%.60s\" becomes a relay; invite it with --relay and its "
                   "trainers with --via, and start `roundel relay INVITE --sites %s`",
                   group, below > 0 ? sites : "N");
        count++;
    }
    draft_set(draft, "sites", json_integer(count > 0 ? (json_int_t)count : 1));
    draft_note(draft,
               "differs: \"sites\" counts each relay as one, and a relay asks all its sites");
}

static void set_sites(struct draft *draft, const struct topology *topology, json_t *trainers)
{
    if (topology->middle != NULL) {
        set_relays(draft, topology, trainers);
        return;
    }
    if (topology->duties == DUTY_RING) {
        draft_set(draft, "mode", json_string("swarm"));
        draft_note(draft,
                   "to do: the ring becomes a swarm; to leave this machine, list its founders "
                   "under \"swarm.peers\"");
    }
    json_int_t total = 0;
    const char *group;
    json_t *count;
    json_object_foreach (trainers, group, count) {
        total += json_integer_value(count);
    }
    if (total > 0) {
        draft_set(draft, "sites", json_integer(total));
    } else {
        draft_note(draft,
                   "to do: the file does not say how many trainers there are; set \"sites\"");
    }
    if (json_array_size(groups_of(draft, topology, NULL, DUTY_UP)) > 1) {
        draft_note(draft, "differs: the groups of groupBy train together; to keep them apart, run "
                          "the job once for each");
    }
}

/* `host` is the MQTT broker's, or NULL. Channels may name their own back end and broker. */
static void set_address(struct draft *draft, const struct topology *topology, const char *backend,
                        const char *host)
{
    size_t count = json_array_size(topology->channels);
    size_t by_broker = 0;
    for (size_t i = 0; i < count; i++) {
        json_t *channel = json_array_get(topology->channels, i);
        const char *own = take_text(draft, channel, "backend", "");
        const char *own_host = take_text(draft, channel, "brokerHost", "");
        if (strcmp(own[0] != '\0' ? own : backend, "mqtt") == 0) {
            by_broker++;
            host = own_host[0] != '\0' ? own_host : host;
        }
    }
    if (count > 0 ? by_broker == 0 : strcmp(backend, "mqtt") != 0) {
        draft_note(draft, "differs: the backend %.40s becomes HTTPS, which needs no broker%s",
                   backend,
                   topology->duties == DUTY_RING ? "" : "; set \"address\" to what sites dial");
    } else if (topology->duties == DUTY_RING) {
        draft_note(draft, "left out: the backend mqtt: the peers of a swarm dial each other");
    } else {
        draft_set(draft, "address", json_sprintf("mqtt://%s", host != NULL ? host : "localhost"));
        if (host == NULL) {
            draft_note(draft, "to do: no file names the MQTT broker; put its host in \"address\"");
        }
        if (by_broker < count) {
            draft_note(draft, "differs: only some channels use the backend mqtt; give the sites of "
                              "the others an address with `roundel invite --address`");
        }
    }
}

static void leave_time_limit(struct draft *draft, json_t *map)
{
    leave_out(draft, map, KEYS("maxRunTime"),
              "a run ends after its rounds, or after \"give_up\" without one");
}

static void from_worker(struct draft *draft, json_t *worker)
{
    json_t *job = take_map(draft, worker, "job");
    draft_name(draft, take_text(draft, job, "name", "flame"));
    draft_set(draft, "rounds", json_integer(1));
    struct topology topology = read_topology(draft, worker);
    set_sites(draft, &topology, NULL);
    json_t *brokers = take_list(draft, worker, "brokers");
    const char *host = NULL;
    for (size_t i = 0; i < json_array_size(brokers); i++) {
        json_t *broker = json_array_get(brokers, i);
        if (strcmp(take_text(draft, broker, "sort", ""), "mqtt") == 0) {
            host = take_text(draft, broker, "host", NULL);
        }
    }
    set_address(draft, &topology, take_text(draft, worker, "backend", "p2p"), host);
    flame_take_settings(draft, worker);
    if (take_text(draft, worker, "dataset", "")[0] != '\0') {
        draft_note(draft, "left out: dataset: each site's script reads its own data");
    }
    leave_time_limit(draft, worker);
    leave_out(draft, worker, KEYS("taskid", "task", "role", "realm", "groupAssociation"),
              "one job serves all processes, and an invite says who is who");
    leave_rest(draft, job, "job.");
    leave_rest(draft, worker, "");
}

/* The files of a job for Flame's control plane. */
enum piece { PIECE_JOB, PIECE_SCHEMA, PIECE_DATA, PIECE_MODEL, PIECE_COUNT };

static enum piece piece_of(const json_t *document)
{
    static const struct {
        const char *key;
        enum piece piece;
    } signs[] = {{"designId", PIECE_JOB},          {"modelSpecPath", PIECE_JOB},
                 {"dataSpecPath", PIECE_JOB},      {"roles", PIECE_SCHEMA},
                 {"hyperparameters", PIECE_MODEL}, {"optimizer", PIECE_MODEL}};
    for (size_t i = 0; i < COUNT_OF(signs); i++) {
        if (json_object_get(document, signs[i].key) != NULL) {
            return signs[i].piece;
        }
    }
    return json_object_get(json_array_get(document, 0), "datasetGroups") != NULL ? PIECE_DATA
                                                                                 : PIECE_COUNT;
}

/* A piece that job.json names must be there; one that merely has the usual name need not. */
static void load_piece(struct draft *draft, json_t **pieces, enum piece piece)
{
    static const char *const usual[] = {"job.json", "schema.json", "dataSpec.json",
                                        "modelSpec.json"};
    const char *key = piece == PIECE_DATA ? "dataSpecPath" : "modelSpecPath";
    const char *named = piece >= PIECE_DATA ? take_text(draft, pieces[PIECE_JOB], key, NULL) : NULL;
    char path[PATH_MAX];
    path_parent(path, draft->path);
    if (pieces[piece] != NULL || draft->status != STATUS_OK) {
        return;
    }
    draft->status = path_join(path, path, named != NULL ? named : usual[piece], draft->err);
    if (named == NULL && access(path, F_OK) != 0) {
        draft_note(draft, "left out: %s: it is not beside the file, so Flame's defaults stand",
                   usual[piece]);
        return;
    }
    pieces[piece] = draft_load(draft, path, false);
    if (pieces[piece] != NULL && json_is_array(pieces[piece]) != (piece == PIECE_DATA)) {
        draft_refuse(draft, "%s must hold a %s; check that it is the right file", path,
                     piece == PIECE_DATA ? "list" : "map");
    }
}

/* From each group to its number of data sets, each of which has a trainer. */
static json_t *count_trainers(struct draft *draft, json_t *data)
{
    json_t *trainers = data != NULL ? draft_keep(draft, json_object()) : NULL;
    for (size_t i = 0; i < json_array_size(data); i++) {
        json_t *groups = take_map(draft, json_array_get(data, i), "datasetGroups");
        const char *group;
        json_t *ids;
        json_object_foreach (groups, group, ids) {
            json_int_t before = json_integer_value(json_object_get(trainers, group));
            draft_put(draft, trainers, group,
                      json_integer(before + (json_int_t)json_array_size(ids)));
        }
    }
    if (data != NULL) {
        draft_note(draft,
                   "left out: the ids in datasetGroups: each site's script reads its own data");
    }
    return trainers;
}

static void note_replicas(struct draft *draft, json_t *roles)
{
    for (size_t i = 0; i < json_array_size(roles); i++) {
        json_t *role = json_array_get(roles, i);
        if (take_number(draft, role, "replica", 1) > 1) {
            draft_note(draft, "left out: replica of %.60s: it runs once, and resumes after a crash",
                       take_text(draft, role, "name", "a role"));
        }
    }
}

static void from_pieces(struct draft *draft, json_t **pieces)
{
    for (enum piece piece = 0; piece < PIECE_COUNT; piece++) {
        load_piece(draft, pieces, piece);
    }
    /* Mending a broken file is no use if the topology is one that we lack, so name both. */
    bool broken = draft->status == STATUS_INVALID && pieces[PIECE_SCHEMA] != NULL;
    struct error first = broken ? *draft->err : (struct error){""};
    draft->status = broken ? STATUS_OK : draft->status;
    struct topology topology = read_topology(draft, pieces[PIECE_SCHEMA]);
    if (broken) {
        bool both = draft->status != STATUS_OK;
        draft->status = FAIL(draft->err, STATUS_INVALID, "%s%s%s", both ? draft->err->message : "",
                             both ? ". Also, " : "", first.message);
        return;
    }
    json_t *job = pieces[PIECE_JOB];
    draft_name(draft, take_text(draft, job, "name", "flame"));
    draft_set(draft, "rounds", json_integer(1));
    set_sites(draft, &topology, count_trainers(draft, pieces[PIECE_DATA]));
    note_replicas(draft, take_list(draft, pieces[PIECE_SCHEMA], "roles"));
    set_address(draft, &topology, take_text(draft, job, "backend", "p2p"), NULL);
    flame_take_settings(draft, pieces[PIECE_MODEL]);
    leave_time_limit(draft, job);
    leave_out(draft, job, KEYS("designId", "priority"), "there is no control plane");
    leave_rest(draft, job, "");
    leave_rest(draft, pieces[PIECE_MODEL], "");
}

void draft_from_flame(struct draft *draft, json_t *document)
{
    enum piece piece = piece_of(document);
    if (json_object_get(document, "channels") != NULL && piece != PIECE_SCHEMA) {
        from_worker(draft, document);
    } else if (piece == PIECE_COUNT) {
        draft_refuse(draft, "this is neither a FedScale job, which has \"job_conf\", nor a Flame "
                            "worker's config or job.json; check that it is the right file");
    } else {
        json_t *pieces[PIECE_COUNT] = {0};
        pieces[piece] = document;
        from_pieces(draft, pieces);
    }
}
