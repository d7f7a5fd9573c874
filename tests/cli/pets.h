/* A small table and its model, for the tests of what weights remember and of what no command may destroy. */
#pragma once

/* Under the header a,b,c,kind, the rows `first` to `end` - 1: a cat where a > b, else a dog. */
void write_pet_rows(const char *name, int first, int end);
/* pets.csv, with 200 rows and a holdout, and model.yaml: first → $act → $depth times middle → head. */
void write_pets(void);
/* other.yaml: model.yaml with its first `from` replaced. */
void write_other_model(const char *from, const char *to);
