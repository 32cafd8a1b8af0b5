import io.trino.tpch.TpchColumn;
import io.trino.tpch.TpchEntity;
import io.trino.tpch.TpchTable;
import java.io.InputStream;
import java.io.PrintStream;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;

/**
 * Usage: Tpch SCALE. Writes TPC-H's tables under /tpch, and in the present folder tables.sql, and q1.sql to q22.sql.
 * The generator and the queries are those of io.trino.tpch. Money is decimal, so that sums are the same in any order.
 */
public final class Tpch {
  public static void main(String[] words) throws Exception {
    FileSystem fs = FileSystem.get(new Configuration());
    StringBuilder tables = new StringBuilder();
    for (TpchTable<?> table : TpchTable.getTables()) {
      String folder = "/tpch/" + table.getTableName();
      try (PrintStream file = new PrintStream(fs.create(new Path(folder, "rows")))) {
        for (TpchEntity row : table.createGenerator(Double.parseDouble(words[0]), 1, 1)) {
          file.println(row.toLine());
        }
      }
      List<String> columns = new ArrayList<>();
      for (TpchColumn<?> column : table.getColumns()) {
        columns.add(column.getColumnName() + " " + switch (column.getType().getBase()) {
          case IDENTIFIER, INTEGER -> "bigint";
          case DOUBLE -> "decimal(12, 2)";
          case DATE -> "date";
          case VARCHAR -> "string";
        });
      }
      tables.append("create external table %s (%s) row format delimited fields terminated by '|' location '%s';\n"
          .formatted(table.getTableName(), String.join(", ", columns), folder));
    }
    for (int number = 1; number <= 22; number++) {
      try (InputStream input = TpchTable.class.getResourceAsStream("queries/q" + number + ".sql")) {
        // Hive has no such literals of decimals, and cannot name a subquery's columns after its alias.
        String query = new String(input.readAllBytes()).replaceAll("--.*", "")
            .replaceAll("(?i)decimal '([\\d.]+)'", "$1")
            .replace("count(o_orderkey)", "count(o_orderkey) c_count")
            .replace("c_orders (c_custkey, c_count)", "c_orders").strip().replaceAll(";$", "");
        tables.append(query.substring(0, query.indexOf(';') + 1)).append('\n');
        Files.writeString(java.nio.file.Path.of("q" + number + ".sql"),
            query.substring(query.indexOf(';') + 1) + ";\n");
      }
    }
    Files.writeString(java.nio.file.Path.of("tables.sql"), tables);
  }
}
