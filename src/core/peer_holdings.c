/* A decree is saved, as decided or as accepted, only once every blob that it names is stored. */
#include <assert.h>
#include <string.h>

#include "base/array.h"
#include "core/peer_state.h"

enum { SAVE_AGAIN_MS = 2000, FETCH_AGAIN_MS = 500 };

static bool holds(const struct peer *core, const struct blob_ref *blob)
{
    for (size_t i = 0; i < core->stored_count; i++) {
        if (blob_ref_equal(&core->stored[i], blob)) {
            return true;
        }
    }
    return false;
}

static void let_go(struct peer *core, const struct blob_ref *blob)
{
    peer_act(core, &(struct peer_action){.kind = PEER_ACTION_LET_GO, .task.blob = *blob});
}

/* The core keeps one hold on each blob. */
void holdings_add(struct peer *core, const struct blob_ref *blob)
{
    if (blob->size == 0) {
        return;
    }
    if (holds(core, blob)) {
        let_go(core, blob);
    } else if (array_reserve(&core->stored, &core->stored_capacity, core->stored_count + 1,
                             sizeof *core->stored)) {
        core->stored[core->stored_count++] = *blob;
    } else {
        core->out_of_memory = true;
    }
}

/* Size 0 if it holds them all. */
static struct blob_ref first_missing(const struct peer *core, const struct decree *decree)
{
    struct blob_ref blobs[DECREE_BLOBS];
    size_t count = decree_blobs(decree, blobs);
    for (size_t i = 0; i < count; i++) {
        if (!holds(core, &blobs[i])) {
            return blobs[i];
        }
    }
    return (struct blob_ref){0};
}

bool holdings_cover(const struct peer *core, const struct decree *decree)
{
    return first_missing(core, decree).size == 0;
}

static bool model_names(const struct model_refs *model, const struct blob_ref *blob)
{
    return blob_ref_equal(&model->weights, blob) || blob_ref_equal(&model->layout, blob) ||
           blob_ref_equal(&model->frozen, blob) || blob_ref_equal(&model->state, blob);
}

static bool decree_names(const struct decree *decree, const struct blob_ref *blob)
{
    return decree != NULL &&
           (model_names(&decree->run.model, blob) || blob_ref_equal(&decree->best, blob));
}

static bool is_needed(const struct peer *core, const struct blob_ref *blob)
{
    const struct decree *const decrees[] = {
        core->saved.decided,  core->saved.value,  core->saving.decided, core->saving.value,
        core->wanted.decided, core->wanted.value, core->known,          core->target,
        core->proposal,       core->chair.written};
    for (size_t i = 0; i < COUNT_OF(decrees); i++) {
        if (decree_names(decrees[i], blob)) {
            return true;
        }
    }
    return model_names(&core->work.model, blob);
}

void holdings_sweep(struct peer *core)
{
    for (size_t i = core->stored_count; i-- > 0;) {
        if (!is_needed(core, &core->stored[i])) {
            let_go(core, &core->stored[i]);
            core->stored[i] = core->stored[--core->stored_count];
        }
    }
}

static void show_decided(struct peer *core)
{
    core->self->said.slot = slot_of(core->saved.decided);
    core->self->said.next_round = next_round_of(core->saved.decided);
    election_seat_voters(core);
}

void holdings_restore(struct peer *core, const struct votes *votes)
{
    const struct decree *const decrees[] = {votes->decided, votes->value};
    for (size_t i = 0; i < COUNT_OF(decrees); i++) {
        while (!core->out_of_memory && !holdings_cover(core, decrees[i])) {
            struct blob_ref blob = first_missing(core, decrees[i]);
            holdings_add(core, &blob);
        }
    }
    core->wanted = votes_retain(votes);
    core->saved = votes_retain(votes);
    core->least_round = next_round_of(votes->decided);
    if (votes->decided != NULL) {
        paxos_learn(core, votes->decided);
    }
    show_decided(core);
}

/* A save that failed may have reached the disk all the same. So it is repeated exactly, and until
 * then the blobs of both the old votes and the new stay. */
void holdings_on_saved(struct peer *core, const struct peer_event *event)
{
    assert(core->save == STEP_RUNNING);
    if (event->status != STATUS_OK) {
        core->save = STEP_WAITING;
        core->save_ms = core->now_ms + SAVE_AGAIN_MS;
        if (event->status != STATUS_NO_SPACE) {
            core->save_ms = TIME_NEVER;
            farewell_alone(core, RUN_FAILED, event->text);
        } else if (core->trouble[0] == '\0') {
            peer_log(core, LOG_ERROR, NULL, "%s; trying again until then", event->text);
        }
        text_copy(core->trouble, sizeof core->trouble, event->text);
        return;
    }
    bool decided = core->saving.decided != core->saved.decided;
    votes_release(&core->saved);
    core->saved = core->saving;
    core->saving = (struct votes){0};
    core->save = STEP_DONE;
    core->trouble[0] = '\0';
    contacts_tell_leader(core);
    if (decided) {
        /* Not when it is merely heard of, or a peer that cannot catch up would never say so. */
        if (core->saved.decided->kind != DECREE_PEERS) {
            core->remind_ms = core->now_ms + FIRST_REMINDER_MS;
        }
        show_decided(core);
        /* Even if the swarm has moved on meanwhile, or a slow link would never get its turn. */
        core->self->said.in_step |= core->leader != NULL;
        chair_on_saved(core);
        farewell_on_saved(core);
    }
}

static void save_if_due(struct peer *core)
{
    const struct votes *wanted = &core->wanted;
    const struct votes *saved = &core->saved;
    if (core->save == STEP_DONE &&
        (wanted->decided != saved->decided || wanted->promised != saved->promised ||
         wanted->accepted != saved->accepted || wanted->concluded != saved->concluded)) {
        core->saving = votes_retain(wanted);
    } else if (core->save != STEP_WAITING || !peer_is_due(core, core->save_ms)) {
        return;
    }
    core->save = STEP_RUNNING;
    peer_start(core, &(struct peer_task){.kind = PEER_TASK_SAVE, .votes = core->saving});
}

static void on_fetch_failed(struct peer *core, const char *why)
{
    text_copy(core->fetch_failure, sizeof core->fetch_failure, why);
    core->fetch.next_ms = core->now_ms + FETCH_AGAIN_MS;
    decree_replace(&core->target, NULL); /* It may be too old for anyone to have kept. */
    paxos_on_unfetchable(core);
}

void holdings_on_fetched(struct peer *core, const struct peer_event *event)
{
    struct strand *fetch = &core->fetch;
    assert(fetch->ticket == event->ticket);
    fetch->ticket = 0;
    if (event->status == STATUS_OK) {
        struct bulletin *me = &core->self->said;
        if (me->bytes_per_s == 0 && fetch->blob.size >= TIMED_BYTES) {
            me->bytes_per_s =
                fetch->blob.size * 1000 / (uint64_t)(core->now_ms - fetch->next_ms + 1);
        }
        holdings_add(core, &fetch->blob);
        core->fetch_failure[0] = '\0';
        fetch->failures = 0;
    } else if (core->fetch_cancelled) {
        fetch->next_ms = core->now_ms; /* So that catch_up keeps its target. */
    } else {
        if (fetch->failures++ % 60 == (event->status == STATUS_NO_SPACE ? 0 : 3)) {
            peer_log(core, LOG_WARNING, NULL, "cannot fetch the model: %s; trying again",
                     event->text);
        }
        on_fetch_failed(core, event->text);
    }
    core->fetch_cancelled = false;
}

static bool may_hold(const struct contact *contact, const struct decree *decree)
{
    const struct bulletin *said = &contact->said;
    return said->slot >= decree->slot || digest_equal(&said->value_id, &decree->id) ||
           (said->known >= decree->slot && (said->leads || said->accepted > 0));
}

static size_t find_sources(const struct peer *core, const struct decree *decree,
                           uint32_t out[LIMIT_PEERS])
{
    size_t count = 0;
    for (uint32_t i = 1; i < core->contact_count && count < LIMIT_PEERS; i++) {
        const struct contact *contact = core->contacts[i];
        if (contact->alive && contact->dialled && may_hold(contact, decree)) {
            out[count++] = i;
        }
    }
    return count;
}

static void fetch_for(struct peer *core, const struct decree *decree)
{
    struct strand *fetch = &core->fetch;
    uint32_t sources[LIMIT_PEERS];
    if (fetch->ticket != 0) {
        /* A newcomer begins with the one peer that it knows. The next task goes on with more. */
        if (!core->fetch_cancelled &&
            (!decree_names(decree, &fetch->blob) ||
             (fetch->blob.size >= TIMED_BYTES && core->fetch_sources < LIMIT_SOURCES &&
              find_sources(core, decree, sources) > core->fetch_sources))) {
            core->fetch_cancelled = true;
            peer_act(core, &(struct peer_action){.kind = PEER_ACTION_CANCEL,
                                                 .task.ticket = fetch->ticket});
        }
        return;
    }
    if (decree == NULL || holdings_cover(core, decree) || work_will_make(core, decree) ||
        !peer_is_due(core, fetch->next_ms)) {
        return;
    }
    size_t count = find_sources(core, decree, sources);
    if (count == 0) {
        if (core->phase == BALLOT_ADOPTING) {
            on_fetch_failed(core, "no peer that holds it can be dialled");
        }
        return;
    }
    fetch->blob = first_missing(core, decree);
    fetch->next_ms = core->now_ms;
    core->fetch_sources = count;
    fetch->ticket = peer_start(core, &(struct peer_task){.kind = PEER_TASK_FETCH,
                                                         .blob = fetch->blob,
                                                         .sources = sources,
                                                         .source_count = count});
}

static bool is_awaited(const struct peer *core)
{
    const struct outlook *outlook = core->leader != NULL ? core->leader->said.outlook : NULL;
    for (size_t i = 0; outlook != NULL && i < outlook->waiting_count; i++) {
        if (strcmp(outlook->waiting_for[i], core->self->name) == 0) {
            return true;
        }
    }
    return false;
}

/* A download that is under way is not given up for a newer model, which would be overtaken too,
 * unless the swarm waits for this peer. */
static void catch_up(struct peer *core)
{
    const struct decree *known = core->known;
    bool downloading = core->fetch.ticket != 0 || core->fetch.next_ms == core->now_ms;
    if (core->target != NULL && core->target != known) {
        struct blob_ref weights = core->target->run.model.weights;
        downloading |= holds(core, &weights);
        downloading &= core->target->run.round == known->run.round || !is_awaited(core);
    }
    if (core->target == NULL || !downloading || known->kind == DECREE_ENDING ||
        holdings_cover(core, known)) {
        decree_replace(&core->target, known);
    }
    if (holdings_cover(core, core->target)) {
        votes_release(&core->wanted);
        core->wanted.decided = core->target;
        core->target = NULL;
        core->moved = true;
    }
}

void holdings_advance(struct peer *core)
{
    if (core->self->said.ended) {
        fetch_for(core, NULL);
    } else if (slot_of(core->known) > slot_of(core->wanted.decided)) {
        catch_up(core);
        if (core->target != NULL) {
            fetch_for(core, core->target);
        }
    } else {
        fetch_for(core, core->proposal);
    }
    /* Not before things have settled, so that one save takes a decree and the next promise. */
    if (!core->moved && !core->exited) {
        save_if_due(core);
    }
}
