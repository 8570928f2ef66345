/* Logs one value of each kind through roundel.h. With an argument it exits without closing. */
#include <roundel.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    struct roundel_run *run;
    struct roundel_error err;
    if (roundel_run_open("c", "run", "{\"projekt\": 1}", NULL, NULL, &run, &err) !=
            ROUNDEL_INVALID ||
        roundel_run_open("c", "run", "{\"config\": {\"lr\": 0.5}}", NULL, NULL, &run, &err) !=
            ROUNDEL_OK) {
        return 1;
    }
    roundel_run_log(run, "loss", ROUNDEL_NEXT_STEP, argc);
    roundel_run_log_text(run, "text", 0, "hello");
    roundel_run_log_image(run, "image", 0, (const uint8_t[]){0, 255}, 1, 2, 1);
    roundel_run_log_histogram(run, "histogram", 0, (const double[]){1, 2}, 2);
    roundel_run_log_table(run, "table", 0, "{\"columns\": [\"a\"], \"rows\": [[1]]}");
    roundel_run_save(run, "program", 0, argv[0]);
    printf("in %s\n", roundel_run_dir(run));
    if (argc == 1) {
        roundel_run_close(run, NULL);
    }
    return 0;
}
