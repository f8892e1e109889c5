// Has an empty database do a sum.
#include <sqlite3.h>
#include <stdio.h>

int main(void) {
    sqlite3 *database;
    sqlite3_stmt *query;
    if (sqlite3_open(":memory:", &database)) return 1;
    if (sqlite3_prepare_v2(database, "SELECT 6 * 7", -1, &query, NULL)) return 1;
    if (sqlite3_step(query) != SQLITE_ROW) return 1;
    printf("%d\n", sqlite3_column_int(query, 0));
}
