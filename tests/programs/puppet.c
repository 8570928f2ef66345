/* A C site that does no training and misbehaves on cue. Arguments are KEY=VALUE:
 *
 *   elements=N tensors=N  the model: N F32 values in all (default 4), in "t0", "t1" and so on
 *   hollow=1              to save memory, keeps one value that stands for all
 *   frozen=1              also has a frozen tensor
 *   start=X               its first values (0)
 *   add=X or set=X        what "training" does to each value (add the site's index + 2)
 *   stride=N              changes only every Nth value
 *   noise=1               also add numbers drawn from the round's seed
 *   examples=N sleep=MS   what each round claims (1) and takes (0)
 *   jitter=MS             also sleeps up to so long, at random
 *   pid=1                 prints its process's id when it joins and trains
 *   evaluate=1            evaluates "distance", of the first value from `target` (0)
 *   metrics=N             sends that many more metrics
 *   infinite=NAME         sends a metric of that name
 *   log=1                 logs "seen", the first value that it trains from
 *   state=1               counts its included updates in its private state
 *   gate=PATH gated=R     round R (or all) ends only once the file PATH exists
 *   evaluation_gate=PATH  likewise for its evaluation
 *   steps=PATH            round R ends only once the file PATH has R bytes
 *   nan=R skip=R          once, in round R; -1 means always
 *   hang=R fail=R kill=R leave=R bad_evaluation=R
 *   text=TEXT             the reason of a skip or failure
 *   quiet=1               prints only the last line
 *   listen=HOST:PORT advertise=HOST:PORT  for a peer
 *   dir=PATH              its folder; not after `only`
 *   only=NAME             the arguments after this are for that site alone
 */
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/digest.h"
#include "base/random.h"
#include "base/text.h"
#include "roundel.h"

static char **arguments;
static struct roundel_site *site;
static struct roundel_error err;
static float *values;
static size_t count;

static const char *setting(const char *key)
{
    const char *found = NULL;
    bool mine = true;
    for (char **argument = arguments; *argument != NULL; argument++) {
        size_t length = strlen(key);
        if (strncmp(*argument, "only=", 5) == 0) {
            mine = site != NULL && strcmp(*argument + 5, roundel_site_name(site)) == 0;
        } else if (mine && strncmp(*argument, key, length) == 0 && (*argument)[length] == '=') {
            found = *argument + length + 1;
        }
    }
    return found;
}

static double number(const char *key, double otherwise)
{
    const char *text = setting(key);
    return text != NULL ? strtod(text, NULL) : otherwise;
}

static bool cue(const char *key)
{
    return number(key, 0) < 0 || number(key, 0) == roundel_site_round(site);
}

static bool cue_once(const char *key, bool *done)
{
    bool now = cue(key) && !*done;
    *done |= now && number(key, 0) > 0;
    return now;
}

static void check(enum roundel_status status)
{
    if (status != ROUNDEL_OK) {
        (void)fprintf(stderr, "puppet: %s\n", err.message);
        roundel_site_destroy(site);
        exit(status == ROUNDEL_FAILED ? 1 : 2);
    }
}

static bool copy_one_value(void *context, size_t index, bool load, void *bytes, size_t size)
{
    (void)context;
    (void)index;
    for (size_t at = 0; !load && at < size; at += sizeof *values) {
        memcpy((char *)bytes + at, values, sizeof *values);
    }
    memcpy(values, bytes, sizeof *values);
    return true;
}

static void declare(void)
{
    size_t tensors = (size_t)number("tensors", 1);
    float start = (float)number("start", 0);
    size_t elements = (size_t)number("elements", 4);
    bool hollow = number("hollow", 0) != 0;
    count = hollow ? 1 : elements;
    if (hollow) {
        roundel_site_on_copy(site, copy_one_value, NULL);
    }
    values = calloc(count + 1, sizeof *values);
    if (values == NULL) {
        text_copy(err.message, sizeof err.message, "out of memory");
        check(ROUNDEL_FAILED);
    }
    for (size_t i = 0; i < count; i++) {
        values[i] = start;
    }
    for (size_t t = 0; t < tensors; t++) {
        char name[32];
        size_t first = elements * t / tensors;
        uint64_t shape = elements * (t + 1) / tensors - first;
        (void)snprintf(name, sizeof name, "t%zu", t);
        check(roundel_site_add_tensor(site, name, ROUNDEL_F32, &shape, 1, ROUNDEL_PARAMETER,
                                      hollow ? NULL : values + first, &err));
    }
    static float frozen = 7;
    if (setting("frozen") != NULL) {
        check(roundel_site_add_tensor(site, "frozen", ROUNDEL_F32, NULL, 0, ROUNDEL_FROZEN, &frozen,
                                      &err));
    }
}

static void count_in_state(void)
{
    const struct roundel_array *arrays;
    size_t held;
    int64_t included = 0;
    check(roundel_site_read(site, ROUNDEL_STATE, &arrays, &held, &err));
    if (held > 0) {
        memcpy(&included, arrays[0].data, sizeof included);
    }
    printf("state %u %lld\n", roundel_site_round(site), (long long)included++);
    struct roundel_array array = {"included", ROUNDEL_I64, NULL, 0, &included};
    check(roundel_site_write(site, ROUNDEL_STATE, &array, 1, &err));
}

static void change_values(void)
{
    static bool sent_nan;
    struct rng rng = {roundel_site_seed(site)};
    bool set = setting("set") != NULL;
    bool noise = number("noise", 0) != 0;
    float change = (float)number(set ? "set" : "add", (double)roundel_site_index(site) + 2);
    size_t stride = (size_t)number("stride", 1);
    for (size_t i = 0; (set || noise || change != 0) && i < count; i += stride) {
        values[i] = (set ? 0 : values[i]) + change + (noise ? (float)rng_uniform(&rng) : 0);
    }
    if (cue_once("nan", &sent_nan)) {
        values[count - 1] = NAN;
    }
}

static void submit(const char *name, double value)
{
    enum { MOST = 16 };
    char names[MOST][16];
    struct roundel_metric metrics[MOST] = {{name, value}};
    size_t given = 1;
    for (; given < MOST && (double)given <= number("metrics", 0); given++) {
        (void)snprintf(names[given], sizeof names[given], "m%zu", given);
        metrics[given] = (struct roundel_metric){names[given], (double)given};
    }
    if (setting("infinite") != NULL && given < MOST) {
        metrics[given++] = (struct roundel_metric){setting("infinite"), -INFINITY};
    }
    check(roundel_site_submit(site, (uint64_t)number("examples", 1), metrics, given, &err));
}

static const char *gate_of_round(const char *key)
{
    return setting("gated") == NULL || cue("gated") ? setting(key) : NULL;
}

static void tell_pid(void)
{
    if (number("pid", 0) != 0) {
        printf("pid %d\n", (int)getpid());
    }
}

static void train(void)
{
    static bool skipped;
    tell_pid();
    const char *gate = gate_of_round("gate");
    if (number("quiet", 0) == 0) {
        printf("train %u %.9g %s\n", roundel_site_round(site), values[0],
               roundel_site_config(site));
    }
    while (cue("hang") || (gate != NULL && access(gate, F_OK) != 0)) {
        clock_sleep_ms(5);
    }
    for (struct stat info; setting("steps") != NULL && stat(setting("steps"), &info) == 0 &&
                           info.st_size < roundel_site_round(site);) {
        clock_sleep_ms(5);
    }
    struct rng chance = {(uint64_t)(clock_wall_s() * 1e6)};
    clock_sleep_ms((int64_t)(number("sleep", 0) + number("jitter", 0) * rng_uniform(&chance)));
    if (cue("kill")) {
        (void)raise(SIGKILL);
    } else if (cue("fail")) {
        roundel_site_fail(site, "Trouble", setting("text"), "first line\nsecond line");
        text_copy(err.message, sizeof err.message, "failing as told");
        check(ROUNDEL_FAILED);
    } else if (cue("leave")) {
        roundel_site_retire(site);
    } else if (cue_once("skip", &skipped)) {
        check(roundel_site_skip(site, setting("text"), &err));
    } else {
        if (number("state", 0) != 0) {
            count_in_state();
        }
        if (number("log", 0) != 0) {
            roundel_run_log(roundel_site_run(site), "seen", roundel_site_round(site), values[0]);
        }
        change_values();
        submit("first", values[0]);
    }
}

static void evaluate(void)
{
    const char *gate = gate_of_round("evaluation_gate");
    if (gate != NULL) {
        printf("evaluate %u\n", roundel_site_round(site));
    }
    while (gate != NULL && access(gate, F_OK) != 0) {
        clock_sleep_ms(5);
    }
    if (cue("bad_evaluation")) {
        roundel_site_fail(site, "Trouble", NULL, NULL);
    } else {
        submit("distance", fabs(values[0] - number("target", 0)));
    }
}

int main(int argc, char **argv)
{
    (void)argc;
    arguments = argv + 1;
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    check(roundel_site_create(NULL, setting("dir"), &site, &err));
    check(roundel_site_listen(site, setting("listen"), setting("advertise"), &err));
    declare();
    if (number("evaluate", 0) != 0) {
        roundel_site_offer_evaluation(site);
    }
    check(roundel_site_join(site, &err));
    tell_pid();
    if (number("quiet", 0) == 0) {
        printf("joined\n");
    }
    for (enum roundel_task task;;) {
        check(roundel_site_next(site, &task, &err));
        if (task == ROUNDEL_DONE) {
            break;
        }
        task == ROUNDEL_TRAIN ? train() : evaluate();
    }
    char text[DIGEST_TEXT_SIZE];
    struct digest digest = digest_of(values, count * sizeof *values);
    printf("final %.9g %s\n", values[0], digest_format(&digest, text));
    roundel_site_destroy(site);
    free(values);
    return 0;
}
