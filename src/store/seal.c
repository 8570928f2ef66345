#include "store/seal.h"

#include <endian.h>
#include <string.h>

#include "base/digest.h"

void seal_compute(sqlite3_context *context, int count, sqlite3_value **values)
{
    struct digest seal = {0};
    for (int i = 0; i < count; i++) {
        int type = sqlite3_value_type(values[i]);
        struct digest content = {0};
        uint64_t number = 0;
        if (type == SQLITE_INTEGER) {
            number = (uint64_t)sqlite3_value_int64(values[i]);
        } else if (type == SQLITE_FLOAT) {
            double real = sqlite3_value_double(values[i]);
            memcpy(&number, &real, sizeof number);
        } else if (type == SQLITE_TEXT) {
            const unsigned char *text = sqlite3_value_text(values[i]);
            if (text == NULL) {
                sqlite3_result_error_nomem(context);
                return;
            }
            content = digest_of(text, (size_t)sqlite3_value_bytes(values[i]));
        }
        struct {
            struct digest before;
            struct digest content;
            uint64_t type;
            uint64_t number;
        } link = {seal, content, htobe64((uint64_t)type), htobe64(number)};
        seal = digest_of(&link, sizeof link);
    }
    uint64_t head;
    memcpy(&head, seal.bytes, sizeof head);
    sqlite3_result_int64(context, (int64_t)be64toh(head));
}
