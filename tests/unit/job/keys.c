/* What each key means, and what it refuses. */
#include "jobs.h"

static void defaults_are_filled_in(void **state)
{
    (void)state;
    struct job *job = job_of("name: 007\nrounds: 1e3\n");
    const struct rules *rules = &job->rules;
    assert_string_equal(job->name, "007");
    assert_true(rules->rounds == 1000 && rules->seed == 0 && rules->sites == 1);
    assert_true(rules->per_round == 0 && rules->quorum == 0 && rules->evaluate_every == 1);
    assert_true(rules->deadline_ms == 0 && rules->give_up_ms == 3600000);
    assert_true(rules->linger_ms == 30000 && job->keep == 2 && rules->sync.steps == 0);
    assert_string_equal(rules->best.metric, "");
    assert_string_equal(job->address, "https://127.0.0.1:7443");
    assert_int_equal(job->endpoint.port, 7443);
    assert_string_equal(job->method.strategy->name, "fedavg");
    assert_json(job->config, "{}");
    assert_int_equal(job->optimizer_state, OPTIMIZER_STATE_DEFAULT);
    assert_true(job->model_path == NULL && job->network.layer_count == 0);
    job_destroy(job);
}

static void top_level_keys_arrive(void **state)
{
    (void)state;
    struct job *job =
        job_of(BASE "seed: 9223372036854775807\nmode: coordinator\n"
                    "address: https://[::1]:8000/\nsites: 9\nper_round: 4\nquorum: 3\n"
                    "deadline: 1.5s\ngive_up: 10m\nlinger: 0s\nkeep: 7\n"
                    "strategy: {name: fedavg}\nevaluate_every: 6\n"
                    "best: {metric: auc, goal: max, patience: 8}\nsync: {every: 128}\n"
                    "optimizer_state: keep\nselector: random\ncompression: none\n"
                    "swarm: {peers: {a: \"host-a:7444\", b: \"[::1]:7444\"}}\n");
    const struct rules *rules = &job->rules;
    assert_true(rules->seed == INT64_MAX && rules->sites == 9 && rules->per_round == 4);
    assert_true(rules->quorum == 3 && rules->deadline_ms == 1500 && rules->give_up_ms == 600000);
    assert_true(rules->linger_ms == 0 && job->keep == 7 && rules->evaluate_every == 6);
    assert_string_equal(rules->best.metric, "auc");
    assert_true(rules->best.maximize && rules->best.patience == 8 && rules->sync.steps == 128);
    assert_string_equal(job->address, "https://[::1]:8000");
    assert_string_equal(job->endpoint.host, "::1");
    assert_int_equal(job->optimizer_state, OPTIMIZER_STATE_KEEP);
    job_destroy(job);
}

static void some_defaults_follow_other_keys(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        uint32_t sites;
        bool maximize;
    } cases[] = {
        {BASE "quorum: 3\nbest: val_Loss", 3, false},
        {BASE "quorum: 3\nper_round: 4\nbest: top5_accuracy", 4, true},
        {BASE "quorum: 1\ndata: {path: [a, b]}\nbest: {metric: loss, goal: max}", 2, true},
        {BASE "selector: all\ndata: {path: a, label: y, classes: [a, b], partition: iid}", 1,
         false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct job *job = job_of(cases[i].text);
        assert_int_equal(job->rules.sites, cases[i].sites);
        assert_int_equal(job->rules.best.maximize, cases[i].maximize);
        job_destroy(job);
    }
}

static void layers_arrive(void **state)
{
    (void)state;
    static const struct layer_spec expected[] = {
        {.kind = LAYER_STANDARDIZE},     {LAYER_CONV, 16, 3, 1, 0, 0},
        {LAYER_CONV, 8, 5, 2, 1, 0},     {.kind = LAYER_RELU},
        {LAYER_MAX_POOL, 0, 3, 3, 0, 0}, {LAYER_MAX_POOL, 0, 3, 2, 0, 0},
        {.kind = LAYER_FLATTEN},         {LAYER_DROPOUT, 0, 0, 0, 0, 0.25},
        {LAYER_DENSE, 128, 0, 0, 0, 0},  {LAYER_DENSE, 10, 0, 0, 0, 0},
    };
    struct job *job =
        job_of(BASE "model:\n  layers:\n  - standardize\n  - conv: 16\n"
                    "  - conv: {channels: 8, kernel: 5, stride: 2, padding: 1}\n"
                    "  - relu:\n  - max_pool: 3\n  - max_pool: {kernel: 3, stride: 2}\n"
                    "  - flatten\n  - dropout: 0.25\n  - dense: 128\n"
                    "  - dense: {outputs: 10}\n");
    assert_int_equal(job->network.layer_count, COUNT_OF(expected));
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        const struct layer_spec *a = &job->network.layers[i];
        const struct layer_spec *b = &expected[i];
        assert_true(a->kind == b->kind && a->outputs == b->outputs && a->kernel == b->kernel);
        assert_true(a->stride == b->stride && a->padding == b->padding && a->rate == b->rate);
    }
    job_destroy(job);
}

static void training_arrives(void **state)
{
    (void)state;
    struct job *job = job_of(LAYERS);
    const struct train_spec *train = &job->train;
    assert_true(train->task == TASK_CLASSIFICATION && train->optimizer == OPTIMIZER_SGD);
    assert_true(train->lr == 0.01 && train->momentum == 0 && train->lr_decay == 1);
    assert_true(train->weight_decay == 0 && train->batch == 32);
    assert_true(train->epochs == 1 && train->steps == 0);
    job_destroy(job);

    job = job_of(LAYERS "train: {task: regression, optimizer: adam, steps: 9}\nbest: mae");
    train = &job->train;
    assert_true(train->task == TASK_REGRESSION && train->optimizer == OPTIMIZER_ADAM);
    assert_true(train->lr == 0.001 && train->beta1 == 0.9 && train->beta2 == 0.999);
    assert_true(train->eps == 1e-8 && train->epochs == 0 && train->steps == 9);
    job_destroy(job);

    job = job_of(LAYERS "train: {optimizer: {name: sgd, momentum: 0.9}, lr: 3e-3, lr_decay: 0.5, "
                        "weight_decay: 1e-4, batch: 20, epochs: 2}");
    train = &job->train;
    assert_true(train->momentum == 0.9 && train->lr == 3e-3 && train->lr_decay == 0.5);
    assert_true(train->weight_decay == 1e-4 && train->batch == 20 && train->epochs == 2);
    job_destroy(job);
}

static void data_arrives(void **state)
{
    (void)state;
    struct job *job = job_of(LAYERS "data: {path: a, label: 1.50, features: [x, y], ignore: id, "
                                    "classes: [no, 01], decimal: comma, missing: drop_row, "
                                    "holdout: 0.2, partition: {name: dirichlet, alpha: 0.1}}");
    const struct data_spec *data = &job->data;
    assert_string_equal(data->label, "1.50");
    assert_true(data->features.count == 2 && data->ignore.count == 1 && data->classes.count == 2);
    assert_string_equal(data->features.names[1], "y");
    assert_string_equal(data->ignore.names[0], "id");
    assert_string_equal(data->classes.names[0], "no");
    assert_string_equal(data->classes.names[1], "01");
    assert_true(data->decimal == DECIMAL_COMMA && data->missing == MISSING_DROP_ROW);
    assert_true(data->holdout == 0.2 && data->partition.alpha == 0.1);
    assert_int_equal(data->partition.kind, PARTITION_DIRICHLET);
    job_destroy(job);

    job = job_of(LAYERS "data: {path: a, partition: labels}");
    data = &job->data;
    assert_true(data->label == NULL && data->decimal == DECIMAL_AUTO);
    assert_true(data->partition.kind == PARTITION_LABELS && data->partition.labels == 2);
    job_destroy(job);
}

static void paths_start_at_the_job_file(void **state)
{
    (void)state;
    struct error err;
    ASSERT_OK(dir_create("sub", &err));
    job_destroy(job_of(LAYERS "data: {path: [a.csv, /b.csv], test: ../t.csv}"));
    assert_int_equal(rename("job.yaml", "sub/data.yaml"), 0);
    job_destroy(job_of(BASE "model: m.safetensors"));
    assert_int_equal(rename("job.yaml", "sub/model.yaml"), 0);

    struct job *job;
    ASSERT_OK(job_read("sub/data.yaml", NULL, &job, &err));
    assert_true(job->data_path_count == 2 && job->test_path_count == 1);
    assert_string_equal(job->data_paths[0], "sub/a.csv");
    assert_string_equal(job->data_paths[1], "/b.csv");
    assert_string_equal(job->test_paths[0], "sub/../t.csv");
    job_destroy(job);
    ASSERT_OK(job_read("sub/model.yaml", NULL, &job, &err));
    assert_string_equal(job->model_path, "sub/m.safetensors");
    job_destroy(job);
}

static void mistakes_name_what_is_allowed(void **state)
{
    (void)state;
    static const struct refusal cases[] = {
        {BASE "qourum: 3", 3, "job.yaml:3: unknown key \"qourum\"; did you mean \"quorum\"?"},
        {"name: a\nruonds: 5", 2, "did you mean \"rounds\"?"},
        {BASE "zzzzzzzzzz: 3", 3, "use name, rounds, seed,"},
        {BASE "\"a\\e[0m\\n\": 3", 3, "\"a\\x1b[0m\\n\""},
        {"name: a", 1, "\"rounds\" is missing"},
        {"rounds: 1", 1, "\"name\" is missing"},
        {"name: my job\nrounds: 1", 1, "\"name\" cannot be \"my job\"; use a name that starts"},
        {"name: a\nrounds: 0", 2,
         "\"rounds\" cannot be 0; use a whole number from 1 to 1000000000"},
        {"name: a\nrounds: 1.5", 2, "a whole number"},
        {"name: a\nrounds: 4294967297", 2, "a whole number"},
        {"name: a\nrounds: '5'", 2, "without quotes"},
        {"name: a\nrounds: 1,000", 2, "without commas"},
        {"name: a\nrounds:", 2, "cannot be empty"},
        {BASE "seed: -1", 3, "from 0 to 9223372036854775807"},
        {BASE "seed: 9223372036854775808", 3, "from 0 to 9223372036854775807"},
        {BASE "mode: server", 3, "use coordinator"},
        {BASE "address: https://::1:7443", 3, "[::1]"},
        {BASE "model: [a]", 3, "{layers: [...]}"},
        {BASE "per_round: some", 3, "use all or a whole number"},
        {BASE "sites: 2\nper_round: 3", 4, "\"per_round\" is 3, but \"sites\" is only 2"},
        {BASE "sites: 2\nquorum: 3", 4, "\"quorum\" is 3, but \"sites\" is only 2"},
        {BASE "per_round: 2\nquorum: 3", 4, "\"per_round\" is only 2"},
        {BASE "deadline: 30", 3, "use auto or a duration such as"},
        {BASE "deadline: 0s", 3, "from 1ms"},
        {BASE "give_up: 400d", 3, "to 366d"},
        {BASE "keep: 0", 3, "from 1"},
        {BASE "strategy: FedAvg", 3, "\"strategy\" cannot be \"FedAvg\"; use fedavg"},
        {BASE "strategy: {name: fedavg, lr: 1}", 3, "unknown key \"lr\""},
        {BASE "evaluate_every: 0\nbest: loss", 4, "\"evaluate_every\" is 0"},
        {BASE "best: auc", 3, "goal: min"},
        {BASE "best: accuracy_loss", 3, "goal: min"},
        {BASE "best: {goal: min}", 3, "\"best.metric\" is missing"},
        {BASE "best: {metric: a, goal: up}", 3, "use min or max"},
        {LAYERS "best: mae", 4, "use loss or accuracy"},
        {BASE "config: [a]", 3, "use a map"},
        {BASE "sync: {every: 0}", 3, "\"sync.every\" cannot be 0"},
        {LAYERS "sync: {every: 5}", 4, "\"train.steps\""},
        {BASE "optimizer_state: ''", 3, "use reset, keep or average"},
        {BASE "swarm: {peers: {a b: 'h:1'}}", 3, "cannot be called \"a b\""},
        {BASE "swarm: {peers: {a: host}}", 3, "\"swarm.peers.a\""},
        {BASE "swarm: {peers: {a: 'h:0'}}", 3, "a port from 1"},
        {BASE "mode: swarm\nswarm: {peers: {a: '0.0.0.0:1'}}", 4, "no peer can dial 0.0.0.0:1"},
        {BASE "mode: swarm\nswarm: {peers: {a: 'h:1', b: 'h:1'}}", 4, "a and b are both at h:1"},
        {BASE "selector: random", 3, "set \"per_round\""},
        {BASE "per_round: 2\nselector: all", 4, "remove one"},
        {BASE "selector: oort", 3, "set \"per_round\""},
        {BASE "selector: fastest", 3, "use all, random, tag or oort"},
        {BASE "selector: tag", 3, "\"selector.tags\" is missing"},
        {BASE "selector: {name: tag, tags: []}", 3, "a list of 1 to 32"},
        {BASE "selector: {name: tag, tags: [a b]}", 3, "cannot hold \"a b\""},
        {BASE "selector: {name: all, tags: a}", 3, "needs \"name: tag\""},
        {BASE "per_round: 2\nselector: {name: oort, percentile: 0}", 4, "\"selector.percentile\""},
        {BASE "async:", 3, "\"async.buffer\" is missing"},
        {BASE "async: {buffer: 2, staleness: 101}", 3, "from 0 to 100"},
        {BASE "sites: 2\nasync: {buffer: 3}", 4, "use at most 2"},
        {BASE "quorum: 2\nasync: {buffer: 2}", 4, "remove \"quorum\""},
        {BASE "per_round: 2\nasync: {buffer: 2}", 4, "remove \"per_round\""},
        {BASE "selector: all\nasync: {buffer: 2}", 3, "remove one"},
    };
    assert_refused(cases, COUNT_OF(cases));
}

static void trainer_mistakes_name_what_is_allowed(void **state)
{
    (void)state;
    static const struct refusal cases[] = {
        {BASE "model: {layers: []}", 3, "1 to 256 layers"},
        {BASE "model: {layers: [tanh]}", 3, "use dense, conv, relu,"},
        {BASE "model: {layers: [dense]}", 3, "dense.outputs\" is missing"},
        {BASE "model: {layers: [relu: 1]}", 3, "the name alone"},
        {BASE "model: {layers: [dropout: 1]}", 3, "below 1"},
        {BASE "model: {layers: [conv: {channels: 1, kernal: 3}]}", 3, "did you mean \"kernel\""},
        {BASE "model:\n  layers:\n  - conv: 4\n    kernel: 3", 5, "a layer is one name"},
        {BASE "model:\n  layers:\n  - relu\n  - standardize", 6, "the first layer"},
        {BASE "model:\n  layers:\n  - dense: 2\n  - relu", 6, "end with \"dense\""},
        {BASE "model: {layers: [dense: 1]}", 3, "task: regression"},
        {LAYERS "data: {classes: [a, b, c]}", 3, "\"data.classes\" names 3"},
        {BASE "train: {lr: 1}", 3, "is for the built-in trainer"},
        {LAYERS "train:\n  lr: 0,1", 5, "without commas"},
        {LAYERS "train: {lr: 0}", 4, "above 0"},
        {LAYERS "train: {lr: .nan}", 4, "above 0"},
        {LAYERS "train: {epochs: 1, steps: 1}", 4, "keep one"},
        {LAYERS "train: {optimizer: {name: rmsprop, rho: 1}}", 4, "use sgd or adam"},
        {LAYERS "train: {optimizer: {name: adam, momentum: 0.9}}", 4, "is for sgd"},
        {LAYERS "train: {optimizer: {beta1: 0.9}}", 4, "is for adam"},
        {BASE "data: a.csv", 3, "keys such as path"},
        {BASE "data: {holdout: 0.1}", 3, "is for the built-in trainer"},
        {BASE "data: {path: []}", 3, "one path for each site"},
        {BASE "sites: 3\ndata: {path: [a, b]}", 4, "a list of 2, but \"sites\" is 3"},
        {LAYERS "sites: 3\ndata: {path: a, test: [a]}", 5, "\"data.test\" is a list of 1"},
        {LAYERS "data: {holdout: 1}", 4, "below 1"},
        {LAYERS "data: {holdout: 0.1, test: a}", 4, "keep one"},
        {LAYERS "data: {classes: [Yes, yes]}", 4, "name it once"},
        {LAYERS "data: {classes: [a, [b]]}", 4, "a name as the data spells it"},
        {LAYERS "data: {label: y, features: [x, Y]}", 4, "already in \"data.label\""},
        {LAYERS "data:\n  ignore: a, b", 5, "such as [a, b]"},
        {LAYERS "train: {task: regression}\ndata: {classes: [a, b]}", 5, "for classification"},
        {LAYERS "train: {task: regression}\ndata: {path: a, partition: labels}", 5, "use iid"},
        {LAYERS "data: {path: [a, b], partition: iid}", 4, "a single path"},
        {LAYERS "data: {partition: iid}", 4, "a single path"},
        {LAYERS "data: {path: a, partition: {name: iid, alpha: 1}}", 4, "is for the dirichlet"},
        {LAYERS "data: {path: a, partition: {name: labels, count: 3}}", 4, "only 2 classes"},
    };
    assert_refused(cases, COUNT_OF(cases));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(defaults_are_filled_in),
        JOB_TEST(top_level_keys_arrive),
        JOB_TEST(some_defaults_follow_other_keys),
        JOB_TEST(layers_arrive),
        JOB_TEST(training_arrives),
        JOB_TEST(data_arrives),
        JOB_TEST(paths_start_at_the_job_file),
        JOB_TEST(mistakes_name_what_is_allowed),
        JOB_TEST(trainer_mistakes_name_what_is_allowed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
