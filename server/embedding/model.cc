#include "server/embedding/model.h"

#include "server/base/errors.h"

namespace sidewarp::server::embedding {

TableSpec Table::CurrentSpec() const {
  TableSpec now = spec;
  now.rows = rows;
  now.has_moments = moments != nullptr;
  return now;
}

absl::StatusOr<Table*> Model::FindTable(std::string_view field, std::string_view table) const {
  if (const auto found = tables_by_name.find(table); found != tables_by_name.end()) {
    return found->second;
  }
  return absl::NotFoundError(absl::StrCat(
      field, " is ", Quoted(table), ", which is no table of model ", Quoted(name), "; it has ",
      SomeNames(tables, [](const Table& other) { return other.spec.name; })));
}

}  // namespace sidewarp::server::embedding
