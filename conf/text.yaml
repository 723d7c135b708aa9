# A text file with no header, here in the layout of Criteo's Display Advertising Challenge.
rank:
  input: data/criteo.tsv
  out: runs/criteo
  label: label

  column_names: [
    label, I1, I2, I3, I4, I5, I6, I7, I8, I9, I10, I11, I12, I13,
    C1, C2, C3, C4, C5, C6, C7, C8, C9, C10, C11, C12, C13,
    C14, C15, C16, C17, C18, C19, C20, C21, C22, C23, C24, C25, C26,
  ]
  # In text, whole numbers are IDs unless they are named here.
  dense: [I*]

  # Found from the file unless given:
  # delimiter: tab
  # skip_rows: 0
  # decimal_mark: "."
  # encoding: utf-8
  # list_separator: "|"            # makes a list of a|b
