// Command apilist prints the exported API of the module in the current folder,
// one sorted line for each name, so that a diff shows what a change adds.
package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"log"
	"os"
	"path"
	"slices"
	"strings"
)

func main() {
	var lines []string
	err := fs.WalkDir(os.DirFS("."), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", "examples", "internal", "testdata"}, entry.Name()):
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for _, line := range exported(file) {
			lines = append(lines, path.Dir(name)+": "+line)
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	slices.Sort(lines)
	fmt.Println(strings.Join(slices.Compact(lines), "\n"))
}

func exported(file *ast.File) (lines []string) {
	for _, decl := range file.Decls {
		switch decl := decl.(type) {
		case *ast.FuncDecl:
			lines = append(lines, function(decl)...)
		case *ast.GenDecl:
			for _, spec := range decl.Specs {
				switch spec := spec.(type) {
				case *ast.TypeSpec:
					lines = append(lines, namedType(spec)...)
				case *ast.ValueSpec:
					for _, name := range spec.Names {
						if name.IsExported() {
							lines = append(lines, decl.Tok.String()+" "+name.Name)
						}
					}
				}
			}
		}
	}
	return lines
}

func function(decl *ast.FuncDecl) []string {
	signature := decl.Name.Name + strings.TrimPrefix(types.ExprString(decl.Type), "func")
	switch {
	case !decl.Name.IsExported():
		return nil
	case decl.Recv == nil:
		return []string{"func " + signature}
	}
	receiver := types.ExprString(decl.Recv.List[0].Type)
	if !ast.IsExported(strings.TrimPrefix(receiver, "*")) {
		return nil
	}
	return []string{"method (" + receiver + ") " + signature}
}

func namedType(spec *ast.TypeSpec) []string {
	if !spec.Name.IsExported() {
		return nil
	}
	name := spec.Name.Name
	switch definition := spec.Type.(type) {
	case *ast.StructType:
		return append(members("field "+name, definition.Fields), "type "+name+" struct")
	case *ast.InterfaceType:
		return append(members("method "+name, definition.Methods), "type "+name+" interface")
	}
	return []string{"type " + name + " " + types.ExprString(spec.Type)}
}

func members(prefix string, list *ast.FieldList) (lines []string) {
	for _, field := range list.List {
		kind := types.ExprString(field.Type)
		if len(field.Names) == 0 {
			lines = append(lines, prefix+" embeds "+kind)
		}
		for _, name := range field.Names {
			if name.IsExported() {
				lines = append(lines, prefix+"."+name.Name+" "+kind)
			}
		}
	}
	return lines
}
