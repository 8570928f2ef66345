#include "data/csv_summary.h"

#include <math.h>
#include <string.h>

#include "base/text.h"
#include "data/spelling.h"

/* With fewer rows than these, a sum or a count is too likely to be a coincidence. */
enum { SUMMED_ROWS_MIN = 3, COUNTED_ROWS_MIN = 10 };

bool summary_is_caption(const char *cell)
{
    static const char *const captions[] = {
        "total",  "totals",  "grand_total", "subtotal", "sum",        "summary",  "overall",
        "mean",   "average", "avg",         "median",   "count",      "summe",    "gesamt",
        "totale", "totaal",  "somme",       "suma",     "mittelwert", "ergebnis", "moyenne",
    };
    char spelling[48];
    text_copy(spelling, sizeof spelling, cell);
    spelling[strcspn(spelling, ":(")] = '\0';
    spelling_write(spelling, spelling);
    for (size_t i = 0; i < COUNT_OF(captions); i++) {
        if (spelling[0] == captions[i][0] && strcmp(spelling, captions[i]) == 0) {
            return true;
        }
    }
    return false;
}

bool summary_ends_with_sums(const struct dataset *table, const double *dropped)
{
    size_t last = table->count - 1;
    bool telling = false;
    for (size_t input = 0; input < table->width; input++) {
        double sum = dropped[input];
        double largest = 0;
        size_t terms = 0;
        for (size_t row = 0; row < last; row++) {
            double value = table->values[row * table->width + input];
            sum += value;
            largest = fmax(largest, fabs(value));
            terms += value != 0;
        }
        /* A spreadsheet sums more digits than it saves. */
        double slack = 1e-3 * fmax(fabs(sum), largest);
        if (fabs(table->values[last * table->width + input] - sum) > slack) {
            return false;
        }
        telling = telling || (terms >= SUMMED_ROWS_MIN && fabs(sum) > largest + slack);
    }
    return telling;
}

bool summary_counts_rows(const struct dataset *table, size_t input)
{
    double first = table->values[input];
    if (table->count < COUNTED_ROWS_MIN || (first != 0 && first != 1)) {
        return false;
    }
    for (size_t row = 0; row < table->count; row++) {
        if (table->values[row * table->width + input] != (float)(first + (double)row)) {
            return false;
        }
    }
    return true;
}
