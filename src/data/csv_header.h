/* Finding a table's separator and header among whatever stands at the top of the file. */
#ifndef ROUNDEL_DATA_CSV_HEADER_H
#define ROUNDEL_DATA_CSV_HEADER_H

#include "data/csv_reader.h"
#include "data/dataset.h"

/* Given a reader at the start of the text, sets its separator and reads up to the header, which is
 * then its last row. */
enum status csv_find_header(const struct data_request *request, struct csv_reader *reader,
                            struct error *err);

#endif
